//! Files that are in use but have no name. No copy of the share has them, so the state does.
//!
//! Each comes back as a regular file. For a removed directory or FIFO that is an empty stand-in,
//! which only carries its attributes.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, IoSliceMut};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use rustix::fs::{
    self, AtFlags, FileType, MemfdFlags, Mode, OFlags, SealFlags, SeekFrom, Timespec, Timestamps,
};
use rustix::io::{Errno, preadv};

use super::MAX_UNNAMED_GIB;
use super::save::cannot_save;
use crate::Error;
use crate::host::{self, Status, Time};
use crate::nodes::{Node, NodeId, Nodes, Survey, Table};
use crate::share::Share;
use crate::share::attributes::set_owner;
use crate::state::{Reader, Record, SavedFile, Writer};

const CHUNK_BYTES: usize = 1 << 16;

impl Share {
    pub(super) fn save_unnamed(
        &self,
        nodes: &Nodes,
        node: NodeId,
        survey: &Survey,
        room: &mut u64,
        out: &mut Writer,
    ) -> Result<(), Error> {
        let Some(path) = nodes.held_descriptor(node) else {
            return Ok(());
        };
        let status = Status::of(&path).map_err(cannot_save)?;
        let mut saved = SavedFile {
            node,
            permissions: status.permissions().bits(),
            user: status.0.stx_uid,
            group: status.0.stx_gid,
            accessed: (status.0.stx_atime.tv_sec, status.0.stx_atime.tv_nsec),
            modified: status.modified(),
            ..SavedFile::default()
        };
        let &Node {
            kind, is_sealed, ..
        } = nodes.get(node).map_err(cannot_save)?;
        if kind == FileType::RegularFile {
            // The guest's own handles may be write-only.
            let flags = OFlags::RDONLY | OFlags::NOATIME;
            let file = (self.proc_self_fd.open(&path, kind, flags)).map_err(cannot_save)?;
            saved.home = survey.mount_roots.get(&status.identity().mount).copied();
            saved.is_read_only = host::is_read_only(&file).map_err(cannot_save)? || is_sealed;
            saved.size = status.0.stx_size;
            out.put(&Record::Unnamed(saved))?;
            save_data(&file, status.0.stx_size, room, out)?;
        } else {
            out.put(&Record::Unnamed(saved))?;
        }
        out.put(&Record::Done)
    }

    pub(super) fn restore_unnamed(
        &self,
        nodes: &mut Table,
        saved: &SavedFile,
        input: &mut Reader,
    ) -> Result<(), Error> {
        if !nodes.is_adrift(saved.node) {
            return Err(Error::NOT_ADRIFT);
        }
        let failed = |errno: Errno| Error::Unnamed(errno.into());
        let (file, is_read_only) = make_unnamed(nodes, saved).map_err(failed)?;
        let file = File::from(file);
        fs::ftruncate(&file, saved.size).map_err(failed)?;
        loop {
            match input.take_with_data()? {
                (Record::Data(offset), data) => {
                    if offset.saturating_add(data.len() as u64) > saved.size {
                        return Err(Error::Damaged("data lies beyond the end of its file"));
                    }
                    file.write_all_at(data, offset).map_err(Error::Unnamed)?;
                }
                (Record::Done, _) => break,
                _ => return Err(Error::OUT_OF_ORDER),
            }
        }
        let file = OwnedFd::from(file);
        set_attributes(&file, saved, is_read_only).map_err(failed)?;
        let path = self.proc_self_fd.path_only(&file).map_err(failed)?;
        nodes.adopt(saved.node, &path).map_err(failed)?;
        nodes.get_mut(saved.node).map_err(failed)?.is_sealed = is_read_only;
        nodes.keep(saved.node, Arc::new(path));
        Ok(())
    }
}

/// Leaves out holes, and chunks of zeros.
fn save_data(file: &OwnedFd, size: u64, room: &mut u64, out: &mut Writer) -> Result<(), Error> {
    let mut buffer = vec![0; CHUNK_BYTES];
    let mut offset = 0;
    while offset < size {
        offset = match fs::seek(file, SeekFrom::Data(offset)) {
            Err(Errno::NXIO) => break,
            Err(Errno::INVAL) => offset,
            found => found.map_err(cannot_save)?,
        };
        let left = usize::try_from(size.saturating_sub(offset)).unwrap_or(usize::MAX);
        let chunk = IoSliceMut::new(&mut buffer[..left.min(CHUNK_BYTES)]);
        let count = match preadv(file, &mut [chunk], offset) {
            Ok(0) => break,
            Err(Errno::INTR) => continue,
            count => count.map_err(cannot_save)?,
        };
        *room = room.checked_sub(count as u64).ok_or_else(|| {
            let cause =
                format!("removed files that are still open hold over {MAX_UNNAMED_GIB} GiB");
            Error::Save(io::Error::other(cause))
        })?;
        if let Some(last) = buffer[..count].iter().rposition(|&byte| byte != 0) {
            out.put_with(&Record::Data(offset), &buffer[..=last])?;
        }
        offset += count as u64;
    }
    Ok(())
}

/// Makes an empty file where the old one was, or else in memory. Says whether to seal it.
fn make_unnamed(nodes: &mut Table, saved: &SavedFile) -> Result<(OwnedFd, bool), Errno> {
    let mut is_read_only = saved.is_read_only;
    if let Some(home) = saved.home.filter(|_| !is_read_only) {
        match make_unnamed_in(nodes.descriptor(home)?) {
            Err(Errno::ROFS) => is_read_only = true,
            made => return Ok((made?, false)),
        }
    }
    // Since Linux 6.3 the host may forbid execute bits on a file that is not made for them.
    let flags = MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING;
    let file = fs::memfd_create(c"removed", flags | MemfdFlags::EXEC)
        .or_else(|_| fs::memfd_create(c"removed", flags))?;
    Ok((file, is_read_only))
}

fn make_unnamed_in(directory: impl AsFd) -> Result<OwnedFd, Errno> {
    // Without O_EXCL, so that the guest can still link a file that it made with O_TMPFILE.
    let flags = OFlags::RDWR | OFlags::CLOEXEC;
    match fs::openat(&directory, c".", flags | OFlags::TMPFILE, Mode::empty()) {
        // NFS, and an overlay before Linux 6.10.
        Err(Errno::OPNOTSUPP) => {
            let name = format!(".runtier-{:016x}", RandomState::new().hash_one(()));
            let flags = flags | OFlags::CREATE | OFlags::EXCL;
            let file = fs::openat(&directory, &name, flags, Mode::empty())?;
            fs::unlinkat(&directory, &name, AtFlags::empty()).map(|()| file)
        }
        made => made,
    }
}

fn set_attributes(file: &OwnedFd, saved: &SavedFile, is_read_only: bool) -> Result<(), Errno> {
    let time = |(tv_sec, nanoseconds): Time| Timespec {
        tv_sec,
        tv_nsec: nanoseconds.into(),
    };
    let times = Timestamps {
        last_access: time(saved.accessed),
        last_modification: time(saved.modified),
    };
    // The owner goes first, because changing it clears the set-id bits.
    set_owner(file, Some(saved.user), Some(saved.group))?;
    fs::fchmod(file, Mode::from_raw_mode(saved.permissions))?;
    fs::futimens(file, &times)?;
    if is_read_only {
        fs::fcntl_add_seals(file, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK)?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn data_that_is_saved_again_counts_again_and_holes_do_not() {
        let file = File::from(fs::memfd_create(c"data", MemfdFlags::CLOEXEC).unwrap());
        file.write_all_at(&[1; CHUNK_BYTES], 1 << 30).unwrap();
        let (size, file) = (file.metadata().unwrap().len(), file.into());
        let (mut sink, mut room) = (io::sink(), 2 * CHUNK_BYTES as u64);
        let mut out = Writer::new(&mut sink).unwrap();
        let mut save = || save_data(&file, size, &mut room, &mut out);
        assert!(save().is_ok() && save().is_ok());
        assert!(save().unwrap_err().to_string().contains("hold over 16 GiB"));
    }
}
