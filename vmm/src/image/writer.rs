//! Writes a state file.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use serde::Serialize;
use vm_memory::ByteValued;

use super::{HEADER_SIZE, Header, MAGIC, MAX_RECORD};
use crate::kept::Kept;
use crate::limits::IMAGE_VERSION;

/// Takes records, and then plain bytes as [`Write`].
pub struct Writer<'a> {
    body: BufWriter<Body<'a>>,
    /// For a suspension, where devices list the descriptors that have to stay open.
    pub kept: Option<&'a mut Kept>,
    /// Whether the containers' roots come back with the guest.
    pub has_roots: bool,
}

impl<'a> Writer<'a> {
    pub fn new(file: &'a File) -> Self {
        let body = BufWriter::new(Body {
            file,
            length: 0,
            checksum: crc32fast::Hasher::new(),
        });
        Self {
            body,
            kept: None,
            has_roots: false,
        }
    }

    pub fn put(&mut self, name: &str, value: &impl Serialize) -> io::Result<()> {
        let bytes = postcard::to_stdvec(value).map_err(io::Error::other)?;
        let length = u32::try_from(bytes.len())
            .ok()
            .filter(|_| bytes.len() <= MAX_RECORD)
            .ok_or_else(|| io::Error::other(format!("the record \"{name}\" is too large")))?;
        self.write_all(name.as_bytes())?;
        self.write_all(&length.to_le_bytes())?;
        self.write_all(&bytes)
    }

    /// The header goes in last, so an unfinished file is never taken for an image.
    pub fn finish(self) -> io::Result<()> {
        let body = self.body.into_inner()?;
        let header = Header {
            magic: MAGIC,
            version: IMAGE_VERSION,
            checksum: body.checksum.finalize(),
            length: body.length,
        };
        body.file.write_all_at(header.as_slice(), 0)
    }
}

impl Write for Writer<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.body.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.body.flush()
    }
}

struct Body<'a> {
    file: &'a File,
    length: u64,
    checksum: crc32fast::Hasher,
}

impl Write for Body<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = self.file.write_at(bytes, HEADER_SIZE + self.length)?;
        self.checksum.update(&bytes[..written]);
        self.length += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
