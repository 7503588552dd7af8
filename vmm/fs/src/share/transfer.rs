//! The contents of open files. Data moves between file and guest memory in one vectored call.

use std::io;
use std::os::fd::OwnedFd;

use fuse_backend_rs::api::filesystem::{ROOT_ID, ZeroCopyReader, ZeroCopyWriter};
use rustix::fs::{self, FallocateFlags, OFlags, SeekFrom};
use rustix::io::{Errno, Result};

use super::Share;
use crate::handles::{HandleId, OpenFile};
use crate::limits::MAX_TRANSFER_BYTES;
use crate::nodes::NodeId;
use crate::{host, lock};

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
    /// The guest follows every other synchronous write with an `fsync`.
    pub sync: bool,
}

/// So that a checkpoint or a signal need not wait for the whole of a large file.
const MAX_COPY_BYTES: u64 = 64 << 20;

impl Share {
    pub(super) fn read_into(&self, at: Extent, to: &mut dyn ZeroCopyWriter) -> io::Result<usize> {
        let open = self.open_file_of(at.node, at.handle)?;
        open.with_file(|file| at.transfer(|count, offset| to.write_from(file, count, offset)))
    }

    pub(super) fn write_from(
        &self,
        at: Extent,
        from: &mut dyn ZeroCopyReader,
        options: WriteOptions,
    ) -> io::Result<usize> {
        self.write_with(at, options, |open| {
            let mut written = 0;
            let result = at.transfer(|count, offset| {
                let count = open.with_file(|file| from.read_to(file, count, offset))?;
                written += count;
                Ok(count)
            });
            // If the disk fills half-way, the part that reached it still counts.
            if written == 0 { result } else { Ok(written) }
        })
    }

    /// `copy_file_range`, which may share the blocks. The length is that of `to`.
    pub fn copy(&self, mut from: Extent, to: Extent) -> io::Result<usize> {
        let source = self.open_file_of(from.node, from.handle)?;
        let options = WriteOptions {
            append: false,
            clear_set_id_bits: false,
            sync: false,
        };
        let length = usize::try_from(to.length.min(MAX_COPY_BYTES)).map_err(|_| Errno::INVAL)?;
        self.write_with(to, options, |open| {
            let offsets = (Some(&mut from.offset), &mut { to.offset });
            let copied =
                fs::copy_file_range(&source.file, offsets.0, &open.file, Some(offsets.1), length);
            Ok(copied?)
        })
    }

    fn write_with(
        &self,
        at: Extent,
        options: WriteOptions,
        write: impl FnOnce(&OpenFile) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let _own = self.own_change_to(at.node);
        let open = self.open_file_of(at.node, at.handle)?;
        if !open.is_writable {
            return Err(Errno::BADF.into());
        }
        if options.clear_set_id_bits {
            self.clear_set_id_bits(&open.file)?;
        }
        // The host picks the offset of an append, so that its own appends are not overwritten.
        // This is set for each write, because pages of a mapping use the same handle.
        let mut flags = lock(&open.flags);
        if flags.contains(OFlags::APPEND) != options.append {
            fs::fcntl_setfl(&open.file, (*flags ^ OFlags::APPEND) | OFlags::NONBLOCK)?;
            *flags ^= OFlags::APPEND;
        }
        let written = write(&open)?;
        drop(flags);
        if let (1.., Ok(node)) = (written, self.nodes().get_mut(at.node)) {
            node.view.note_write(at.offset + written as u64);
        }
        if options.sync {
            fs::fsync(&open.file)?;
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
        let _own = self.own_change_to(at.node);
        let open = self.open_file_of(at.node, at.handle)?;
        fs::fallocate(&open.file, mode, at.offset, at.length)
    }

    /// Finds data or a hole. The guest keeps the file position itself.
    pub(super) fn seek(&self, id: NodeId, handle: HandleId, from: u64, whence: u32) -> Result<u64> {
        let target = match whence.cast_signed() {
            libc::SEEK_DATA => SeekFrom::Data(from),
            libc::SEEK_HOLE => SeekFrom::Hole(from),
            _ => return Err(Errno::INVAL),
        };
        fs::seek(&self.open_file_of(id, handle)?.file, target)
    }

    pub(super) fn sync(&self, id: NodeId, handle: HandleId, data_only: bool) -> Result<()> {
        let open = self.open_file_of(id, handle)?;
        if data_only {
            fs::fdatasync(&open.file)
        } else {
            fs::fsync(&open.file)
        }
    }

    /// `syncfs` of the guest's file system whose root is `id`.
    pub fn sync_all(&self, id: NodeId) -> Result<()> {
        let sync = |id, how: fn(OwnedFd) -> Result<()>| match self.path_and_kind(id) {
            // The guest may still know a mount that has been taken away.
            Err(Errno::STALE) => Ok(()),
            Ok((path, _)) if host::is_read_only(&path)? => Ok(()),
            found => {
                let (path, kind) = found?;
                how(self.proc_self_fd.open(&path, kind, OFlags::RDONLY)?)
            }
        };
        if id == ROOT_ID {
            let bound = self.nodes().bound_files();
            bound.into_iter().try_for_each(|id| sync(id, fs::fsync))?;
        }
        sync(id, fs::syncfs)
    }
}
