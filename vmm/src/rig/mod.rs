//! What tests and fuzz targets put in place of a guest, a tap and KVM. No program contains it.

mod driver;

use std::fs::File;
use std::io;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

pub use self::driver::{Driver, MEMORY_SIZE, RUNNING};
pub use crate::arch::{GrowthArea, MMIO_START, SERIAL_PORT};
pub use crate::devices::vsock::{Vsock, rig as vsock};
pub use crate::devices::{balloon::Balloon, block::Block, mem::Mem, net::Net, rng::Rng};
pub use crate::image::{Reader, Writer};
pub use crate::machine::rig as machine;
pub use crate::memory::Region;

/// So many zeros, in memory.
pub fn file_of(length: u64) -> File {
    let file = File::from(memfd_create("rig", MemfdFlags::CLOEXEC).unwrap());
    file.set_len(length).unwrap();
    file
}

/// A state file with whatever `write` puts in it.
pub fn file_with(write: impl FnOnce(&mut Writer<'_>) -> io::Result<()>) -> File {
    let file = file_of(0);
    let mut out = Writer::new(&file);
    write(&mut out).unwrap();
    out.finish().unwrap();
    file
}

pub fn reader_of(write: impl FnOnce(&mut Writer<'_>) -> io::Result<()>) -> Reader {
    Reader::open(file_with(write)).unwrap()
}

/// A packet socket stands in for the tap: it too carries one frame in each read or write.
pub fn net_on_wire() -> (Net, File) {
    let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
    let (tap, wire) = socketpair(family, kind, SocketFlags::NONBLOCK, None).unwrap();
    (Net::new(tap), wire.into())
}
