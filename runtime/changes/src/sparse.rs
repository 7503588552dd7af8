//! Copying the parts of files that hold data.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::ops::Range;

use rustix::fs::{SeekFrom, seek};
use rustix::io::Errno;

/// The parts of `file` that are not holes, as far as they lie `within` this range.
pub fn data_ranges(file: &File, within: Range<u64>) -> io::Result<Vec<Range<u64>>> {
    let (mut found, mut at) = (Vec::new(), within.start);
    while at < within.end {
        let start = match seek(file, SeekFrom::Data(at)) {
            Err(Errno::NXIO) => break,
            other => other?,
        };
        at = seek(file, SeekFrom::Hole(start))?.min(within.end);
        found.extend((start < at).then_some(start..at));
    }
    Ok(found)
}

/// It shares the blocks where the file system can, and moves both files' positions.
pub fn copy_range(mut from: &File, range: Range<u64>, mut to: &File, at: u64) -> io::Result<()> {
    from.seek(io::SeekFrom::Start(range.start))?;
    to.seek(io::SeekFrom::Start(at))?;
    let length = range.end - range.start;
    if io::copy(&mut from.take(length), &mut to)? < length {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(())
}
