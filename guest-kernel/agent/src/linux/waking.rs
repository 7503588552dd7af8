//! Makes a copy of a saved guest its own.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_settime};

const ADD_ENTROPY: libc::Ioctl = 0x4008_5203;
const RESEED: libc::Ioctl = 0x5207;

/// `struct rand_pool_info`
#[repr(C)]
struct Entropy {
    bits: i32,
    length: i32,
    bytes: [u8; 32],
}

pub fn wake(time: Duration, bytes: [u8; 32]) -> Result<()> {
    reseed(bytes).context("reseed the random generator")?;
    clock_settime(ClockId::Realtime, time.try_into()?).context("set the clock")
}

/// Adding to the pool is not enough: the generator would go on with its old key for up to a minute.
fn reseed(bytes: [u8; 32]) -> io::Result<()> {
    let random = File::open("/dev/urandom")?;
    let entropy = Entropy {
        bits: 256,
        length: 32,
        bytes,
    };
    for request in [ADD_ENTROPY, RESEED] {
        // SAFETY: the first reads a whole `rand_pool_info` of the stated length, and the second nothing.
        if unsafe { libc::ioctl(random.as_raw_fd(), request, &raw const entropy) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(())
}
