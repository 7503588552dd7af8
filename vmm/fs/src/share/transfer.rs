//! The contents of open files. Data moves between file and guest memory in one vectored call.

use std::io;

use fuse_backend_rs::api::filesystem::{ZeroCopyReader, ZeroCopyWriter};
use rustix::fs::{self, FallocateFlags, OFlags, SeekFrom};
use rustix::io::{Errno, Result};

use super::{Share, lock};
use crate::handles::HandleId;
use crate::limits::MAX_TRANSFER_BYTES;
use crate::nodes::NodeId;

/// A run of bytes in an open file.
#[derive(Clone, Copy)]
pub struct Extent {
    pub node: NodeId,
    pub handle: HandleId,
    pub offset: u64,
    pub length: u64,
}

impl Extent {
    /// Repeats `step(count, offset)` until all has moved or the file ends: the guest would take
    /// a short read for the end of the file.
    fn transfer(self, mut step: impl FnMut(usize, u64) -> io::Result<usize>) -> io::Result<usize> {
        let length = usize::try_from(self.length).map_err(|_| Errno::INVAL)?;
        if length > MAX_TRANSFER_BYTES || i64::try_from(self.offset).is_err() {
            return Err(Errno::INVAL.into());
        }
        let mut done = 0;
        while done < length {
            match step(length - done, self.offset + done as u64) {
                Ok(0) => break,
                Ok(count) => done += count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(done)
    }
}

pub struct WriteOptions {
    pub append: bool,
    pub clear_set_id_bits: bool,
}

impl Share {
    pub(super) fn read_into(&self, at: Extent, to: &mut dyn ZeroCopyWriter) -> io::Result<usize> {
        let open = lock(&self.handles).get(at.node, at.handle)?;
        let file = &mut lock(&open).file;
        at.transfer(|count, offset| to.write_from(file, count, offset))
    }

    pub(super) fn write_from(
        &self,
        at: Extent,
        from: &mut dyn ZeroCopyReader,
        options: WriteOptions,
    ) -> io::Result<usize> {
        let open = lock(&self.handles).get(at.node, at.handle)?;
        let open = &mut *lock(&open);
        if !open.flags.intersects(OFlags::WRONLY | OFlags::RDWR) {
            return Err(Errno::BADF.into());
        }
        if options.clear_set_id_bits {
            self.clear_set_id_bits(&open.file)?;
        }
        // The host picks the offset of an append, so that its own appends are not overwritten.
        // This is set for each write, because pages of a mapping use the same handle.
        if open.flags.contains(OFlags::APPEND) != options.append {
            let flags = open.flags ^ OFlags::APPEND;
            fs::fcntl_setfl(&open.file, flags | OFlags::NONBLOCK)?;
            open.flags = flags;
        }
        let mut written = 0;
        let result = at.transfer(|count, offset| {
            let count = from.read_to(&mut open.file, count, offset)?;
            written += count;
            Ok(count)
        });
        // If the disk fills half-way, the part that reached it still counts.
        if written == 0 {
            return result;
        }
        if let Ok(node) = lock(&self.nodes).get_mut(at.node) {
            node.view.note_write(at.offset + written as u64);
        }
        Ok(written)
    }

    pub(super) fn allocate(&self, at: Extent, mode: u32) -> Result<()> {
        let mode = FallocateFlags::from_bits_retain(mode);
        let known =
            FallocateFlags::KEEP_SIZE | FallocateFlags::PUNCH_HOLE | FallocateFlags::ZERO_RANGE;
        if !known.contains(mode) {
            return Err(Errno::OPNOTSUPP);
        }
        let open = lock(&self.handles).get(at.node, at.handle)?;
        fs::fallocate(&lock(&open).file, mode, at.offset, at.length)
    }

    /// Finds data or a hole. The guest keeps the file position itself.
    pub(super) fn seek(&self, id: NodeId, handle: HandleId, from: u64, whence: u32) -> Result<u64> {
        let target = match whence.cast_signed() {
            libc::SEEK_DATA => SeekFrom::Data(from),
            libc::SEEK_HOLE => SeekFrom::Hole(from),
            _ => return Err(Errno::INVAL),
        };
        let open = lock(&self.handles).get(id, handle)?;
        fs::seek(&lock(&open).file, target)
    }

    pub(super) fn sync(&self, id: NodeId, handle: HandleId, data_only: bool) -> Result<()> {
        let open = lock(&self.handles).get(id, handle)?;
        let file = &lock(&open).file;
        if data_only {
            fs::fdatasync(file)
        } else {
            fs::fsync(file)
        }
    }
}
