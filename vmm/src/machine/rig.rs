//! A saved machine without KVM, for tests.

use std::io::Write;

use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

pub use super::restore::Ends;
use super::restore::Saved;
use crate::arch::Processor;
use crate::devices::Bus;
use crate::devices::virtio::Worker;
use crate::image::Reader;
use crate::memory::Ram;
use crate::rig::file_of;
use crate::{Config, Error};

/// A real guest with a disk of 1 MiB and a connection to port 1, grown from 128 to 160 MiB.
/// Images outlive releases: add a file for each new version, and keep reading the old ones.
pub const VERSION_1: &[u8] = include_bytes!("../../tests/version-1.state");

pub struct Restored {
    pub config: Config,
    pub ram: Ram,
    pub bus: Bus,
    /// They see only the boot RAM, since to touch an unplugged block ends the process.
    pub workers: Vec<Worker>,
}

pub fn version_1() -> Reader {
    let mut file = file_of(0);
    file.write_all(VERSION_1).unwrap();
    Reader::open(file).unwrap()
}

/// Reads `input` on the processor that made [`VERSION_1`], and with a memory file of its size.
pub fn restore(input: &mut Reader, ends: Ends) -> Result<Restored, Error> {
    let (host, memory) = (Processor::that_saved(&mut version_1()), file_of(160 << 20));
    let Saved {
        parts, bus: state, ..
    } = Saved::read(input, memory, host, ends, None)?;
    let console = file_of(0).into();
    let line = |_| Box::new(EventFd::new(EFD_NONBLOCK).unwrap()) as _;
    let (bus, workers) = Bus::new(&parts.ram.at_boot, console, None, parts.devices, line)?;
    bus.restore(state)?;
    Ok(Restored {
        config: parts.config,
        ram: parts.ram,
        bus,
        workers,
    })
}
