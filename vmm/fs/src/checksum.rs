//! A checksum of a file's contents, which is the same wherever a copy has its holes.

use std::io::IoSliceMut;
use std::os::fd::AsFd;

use rustix::fs::{self, SeekFrom};
use rustix::io::{Errno, Result, preadv, retry_on_intr};

use crate::host::Status;

const BLOCK_BYTES: usize = 4096;
const CHUNK_BYTES: usize = 64 * BLOCK_BYTES;

/// The CRC-32 of the length, and of the offset and bytes of each block that is not all zeros.
/// Checkpoints hold it, so it never changes.
pub fn checksum(file: impl AsFd) -> std::io::Result<u32> {
    let size = Status::of(&file)?.0.stx_size;
    let mut sum = crc32fast::Hasher::new();
    sum.update(&size.to_le_bytes());
    let (mut buffer, mut offset) = (vec![0; CHUNK_BYTES], 0);
    while offset < size {
        offset = match fs::seek(&file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            Err(Errno::INVAL) => offset,
            found => found.map(|found| found - found % BLOCK_BYTES as u64)?,
        };
        let count = fill(&file, &mut buffer, offset)?;
        if count == 0 {
            break;
        }
        for block in buffer[..count].chunks(BLOCK_BYTES) {
            if *block != [0; BLOCK_BYTES][..block.len()] {
                sum.update(&offset.to_le_bytes());
                sum.update(block);
            }
            offset += block.len() as u64;
        }
    }
    Ok(sum.finalize())
}

fn fill(file: impl AsFd, buffer: &mut [u8], offset: u64) -> Result<usize> {
    let mut done = 0;
    while done < buffer.len() {
        let rest = &mut [IoSliceMut::new(&mut buffer[done..])];
        match retry_on_intr(|| preadv(&file, rest, offset + done as u64))? {
            0 => break,
            count => done += count,
        }
    }
    Ok(done)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn it_follows_the_bytes_and_not_the_holes() {
        let sum_of = |writes: &[(u64, &[u8])]| {
            let file = tempfile::tempfile().unwrap();
            file.set_len(1 << 40).unwrap();
            for (offset, bytes) in writes {
                file.write_all_at(bytes, *offset).unwrap();
            }
            checksum(file).unwrap()
        };
        let sparse = sum_of(&[(5 << 20, b"data")]);
        assert_eq!(sparse, sum_of(&[(1, &[0; 6 << 20]), (5 << 20, b"data")]));
        assert_ne!(sparse, sum_of(&[(5 << 20, b"dbta")]));
        assert_ne!(sparse, sum_of(&[(6 << 20, b"data")]));
    }
}
