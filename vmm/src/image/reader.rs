//! Reads a state file. The checksum only finds accidents: a broken VMM can write any file at all.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::FileExt;

use serde::de::DeserializeOwned;
use vm_memory::ByteValued;

use super::{HEADER_SIZE, Header, MAGIC, MAX_RECORD, damaged};
use crate::Error;
use crate::error::{During, ImageError};
use crate::limits::IMAGE_VERSION;

const READING: &str = "read the image's state file";

/// Gives records in the order in which they were written, and then plain bytes as [`Read`].
pub struct Reader(BufReader<Body>);

impl Reader {
    /// Checks the whole file before any of it is used.
    pub fn open(file: File) -> Result<Self, Error> {
        let size = file.metadata().during(READING)?.len();
        let mut header = Header::default();
        let read = file.read_at(header.as_mut_slice(), 0).during(READING)?;
        if !MAGIC.starts_with(&header.magic[..read.min(MAGIC.len())]) {
            return Err(ImageError::NotAnImage.into());
        }
        if header.version > IMAGE_VERSION {
            return Err(ImageError::Newer(header.version).into());
        }
        let length = size.checked_sub(HEADER_SIZE);
        let length = length.filter(|&length| length >= header.length);
        if length.ok_or(ImageError::Truncated)? != header.length || header.version == 0 {
            return Err(damaged("its header is wrong"));
        }
        let mut body = BufReader::new(Body {
            file,
            position: HEADER_SIZE,
        });
        if checksum(&mut body).during(READING)? != header.checksum {
            return Err(damaged("its checksum is wrong"));
        }
        body.get_mut().position = HEADER_SIZE;
        Ok(Self(body))
    }

    pub fn is_at(&mut self, name: &str) -> bool {
        (self.0.fill_buf()).is_ok_and(|bytes| bytes.starts_with(name.as_bytes()))
    }

    pub fn get<T: DeserializeOwned>(&mut self, name: &str) -> Result<T, Error> {
        let bad = |how: &str| damaged(format_args!("the record \"{name}\" {how}"));
        let mut take = |count: usize| {
            let mut bytes = vec![0; count];
            match self.read_exact(&mut bytes) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Err(bad("is short")),
                result => result.map(|()| bytes).during(READING),
            }
        };
        let label = take(name.len() + size_of::<u32>())?;
        let length = label.strip_prefix(name.as_bytes());
        let length = length.and_then(|length| length.try_into().ok());
        let length = u32::from_le_bytes(length.ok_or_else(|| bad("is missing"))?) as usize;
        if length > MAX_RECORD {
            return Err(bad("is too large"));
        }
        match postcard::take_from_bytes(&take(length)?) {
            Ok((value, [])) => Ok(value),
            _ => Err(bad("is malformed")),
        }
    }
}

impl Read for Reader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.0.read(bytes)
    }
}

fn checksum(input: &mut impl BufRead) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    loop {
        let bytes = input.fill_buf()?;
        let count = bytes.len();
        if count == 0 {
            return Ok(hasher.finalize());
        }
        hasher.update(bytes);
        input.consume(count);
    }
}

/// Keeps its own position, because clones may share one open file.
struct Body {
    file: File,
    position: u64,
}

impl Read for Body {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read_at(bytes, self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}
