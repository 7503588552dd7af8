//! A saved machine, and the format of its state file.
//!
//! The file is a [`Header`], then named records in a fixed order, then the file server's stream.
//! A record is its name, its length, and a value in postcard's encoding. That encoding has no field
//! names, so the types that are saved are the format: to extend it, raise `IMAGE_VERSION`, add a record,
//! and read that record only from files whose header has the new version.

mod reader;
#[cfg(test)]
pub mod tests;
mod writer;

use std::os::fd::OwnedFd;

use vm_memory::ByteValued;

pub use reader::Reader;
pub use writer::Writer;

use crate::error::ImageError;

const MAGIC: [u8; 8] = *b"RTVMSTAT";
/// Bounds what a reader allocates at a time.
const MAX_RECORD: usize = 2 << 20;

/// A saved machine: two regular files.
#[derive(Debug)]
pub struct Image {
    /// The vCPUs and devices.
    pub state: OwnedFd,
    /// The guest's RAM, sparse. It must not change while a machine restored from it runs.
    pub memory: OwnedFd,
}

pub fn damaged(what: impl ToString) -> crate::Error {
    ImageError::Damaged(what.to_string()).into()
}

/// Little-endian. Every version starts with the first two fields.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Header {
    magic: [u8; 8],
    version: u32,
    /// The CRC-32 and the length of all that follows.
    checksum: u32,
    length: u64,
}

// SAFETY: it holds only integers, with no padding.
unsafe impl ByteValued for Header {}

const HEADER_SIZE: u64 = size_of::<Header>() as u64;
