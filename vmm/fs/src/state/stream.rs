//! A signature and a version, then one frame for each record: length, bytes, checksum.
//!
//! A frame is checked before it is acted on. Its checksum covers all the frames so far, so none
//! can be dropped or moved. Integers are 32 bits, little-endian.

use std::io::{ErrorKind, Read, Write};

use crc32fast::Hasher;

use super::{Record, VERSION};
use crate::Error;

const SIGNATURE: [u8; 4] = *b"rtfs";
const MAX_FRAME_BYTES: u32 = 1 << 20;

pub struct Writer<'a> {
    out: &'a mut dyn Write,
    checksum: Hasher,
}

impl<'a> Writer<'a> {
    pub fn new(out: &'a mut dyn Write) -> Result<Self, Error> {
        out.write_all(&[SIGNATURE, VERSION.to_le_bytes()].concat())
            .map_err(Error::Save)?;
        let checksum = Hasher::new();
        Ok(Self { out, checksum })
    }

    pub fn put(&mut self, record: &Record) -> Result<(), Error> {
        self.put_with(record, &[])
    }

    pub fn put_with(&mut self, record: &Record, data: &[u8]) -> Result<(), Error> {
        let unfit = || Error::Save(ErrorKind::InvalidData.into());
        let record = postcard::to_allocvec(record).map_err(|_| unfit())?;
        let length = u32::try_from(record.len() + data.len()).map_err(|_| unfit())?;
        let mut frame = [&length.to_le_bytes(), &record[..], data, &[0; 4]].concat();
        let (body, checksum) = frame.split_at_mut(4 + length as usize);
        self.checksum.update(body);
        checksum.copy_from_slice(&self.checksum.clone().finalize().to_le_bytes());
        self.out.write_all(&frame).map_err(Error::Save)
    }
}

/// Takes no more from its input than it is asked for.
pub struct Reader<'a> {
    input: &'a mut dyn Read,
    checksum: Hasher,
    frame: Vec<u8>,
}

impl<'a> Reader<'a> {
    pub fn new(input: &'a mut dyn Read) -> Result<Self, Error> {
        if word(input)? != SIGNATURE {
            return Err(Error::Damaged("it does not start with its signature"));
        }
        match u32::from_le_bytes(word(input)?) {
            0 => Err(Error::Damaged("it has no version")),
            1..=VERSION => Ok(Self {
                input,
                checksum: Hasher::new(),
                frame: Vec::new(),
            }),
            newer => Err(Error::NewerState(newer)),
        }
    }

    pub fn take(&mut self) -> Result<Record, Error> {
        self.take_with_data().map(|(record, _)| record)
    }

    pub fn take_with_data(&mut self) -> Result<(Record, &[u8]), Error> {
        let length = u32::from_le_bytes(word(self.input)?);
        if length > MAX_FRAME_BYTES {
            return Err(Error::Damaged("a record is too long"));
        }
        self.frame.resize(length as usize, 0);
        fill(self.input, &mut self.frame)?;
        self.checksum.update(&length.to_le_bytes());
        self.checksum.update(&self.frame);
        if word(self.input)? != self.checksum.clone().finalize().to_le_bytes() {
            return Err(Error::Damaged("a checksum is wrong"));
        }
        postcard::take_from_bytes(&self.frame)
            .map_err(|_| Error::Damaged("a record cannot be decoded"))
    }
}

fn word(input: &mut dyn Read) -> Result<[u8; 4], Error> {
    let mut word = [0; 4];
    fill(input, &mut word).map(|()| word)
}

fn fill(input: &mut dyn Read, buffer: &mut [u8]) -> Result<(), Error> {
    input
        .read_exact(buffer)
        .map_err(|error| match error.kind() {
            ErrorKind::UnexpectedEof => Error::Truncated,
            _ => Error::ReadState(error),
        })
}
