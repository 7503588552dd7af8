//! The interface whose other end is the VMM.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

pub const NAME: &str = "runtier0";

/// Makes it in the caller's namespace, where it lasts as long as the descriptor. `EBUSY` if it exists.
pub fn create() -> io::Result<OwnedFd> {
    #[repr(C, align(8))]
    struct Request {
        name: [u8; libc::IFNAMSIZ],
        flags: u16,
        unused: [u8; 22],
    }
    const FLAGS: i32 = libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR | libc::IFF_TUN_EXCL;
    let mut request = Request {
        name: [0; libc::IFNAMSIZ],
        flags: FLAGS.try_into().expect("the flags are a short's"),
        unused: [0; 22],
    };
    request.name[..NAME.len()].copy_from_slice(NAME.as_bytes());
    let tap = File::options()
        .read(true)
        .write(true)
        .open("/dev/net/tun")?;
    // SAFETY: the request has the size and the layout of `struct ifreq`.
    match unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, &raw mut request) } {
        0 => Ok(tap.into()),
        _ => Err(io::Error::last_os_error()),
    }
}
