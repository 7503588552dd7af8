//! Reading directories. The guest's offset is the host's, except in a listing that was restored.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::sync::Arc;

use fuse_backend_rs::abi::fuse_abi::{Dirent, EntryOut};
use fuse_backend_rs::api::filesystem::{DirEntry, Entry};
use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::Share;
use super::entries::look_up;
use super::transfer::Extent;
use crate::handles::{HandleId, OpenFile};
use crate::host::Status;
use crate::lock;
use crate::name::Name;
use crate::nodes::NodeId;
use crate::progress::Progress;
use crate::state::Listed;

/// Each handle remembers its last reply, so that is kept short. It must not shrink: guests ask for
/// nearly this much, and take a reply with room to spare for the end of the directory.
const MAX_REPLY_BYTES: u64 = 16 << 10;
/// With this, the guest fetches attributes ahead from a directory that it has not opened.
const NO_HANDLE: HandleId = 0;

/// The `d_type` of a directory entry.
fn type_code(kind: FileType) -> u32 {
    match kind {
        FileType::Unknown => libc::DT_UNKNOWN.into(),
        kind => kind.as_raw_mode() >> 12,
    }
}

impl Share {
    pub(super) fn list(
        &self,
        at: Extent,
        add: &mut dyn FnMut(DirEntry) -> io::Result<usize>,
    ) -> io::Result<()> {
        self.visit_entries(at, 0, |entry, _| add(entry).map(drop))
    }

    pub(super) fn list_with_attributes(
        &self,
        at: Extent,
        add: &mut dyn FnMut(DirEntry, Entry) -> io::Result<usize>,
    ) -> io::Result<()> {
        self.visit_entries(at, size_of::<EntryOut>(), |mut entry, name| {
            let nodes = &mut self.nodes();
            // Node 0 lists a name without attributes: `.`, `..`, and any that cannot be had.
            let found = name.and_then(|name| look_up(nodes, at.node, name).ok());
            if let Some(found) = &found {
                entry.ino = found.attr.st_ino;
                entry.type_ = type_code(FileType::from_raw_mode(found.attr.st_mode));
            }
            let found = found.unwrap_or_default();
            add(entry, found)
                .map(drop)
                .inspect_err(|_| nodes.forget(found.inode, 1))
        })
    }

    /// Fetching ahead must leave no trace.
    fn open_unseen(&self, id: NodeId) -> Result<Arc<OpenFile>, Errno> {
        let (path, kind) = self.path_and_kind(id)?;
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOATIME;
        let file = self.proc_self_fd.open(&path, kind, flags)?;
        Ok(Arc::new(OpenFile::new(file, flags)))
    }

    /// Visits just the entries that fit in the reply, at `extra_bytes` more for each. A lookup
    /// that never reached the guest would never be forgotten.
    fn visit_entries(
        &self,
        at: Extent,
        extra_bytes: usize,
        mut visit: impl FnMut(DirEntry, Option<Name>) -> io::Result<()>,
    ) -> io::Result<()> {
        let open = match at.handle {
            NO_HANDLE => self.open_unseen(at.node)?,
            handle => self.open_file_of(at.node, handle)?,
        };
        let mut room = at.length.min(MAX_REPLY_BYTES);
        let mut offer = |name: &CStr, inode, kind, next| {
            let bytes = extra_bytes + size_of::<Dirent>() + name.count_bytes();
            let Some(left) = room.checked_sub(bytes.next_multiple_of(8) as u64) else {
                return Ok(false);
            };
            room = left;
            let listed = DirEntry {
                ino: self.nodes().listed_number(at.node, name, inode)?,
                offset: next,
                type_: type_code(kind),
                name: name.to_bytes(),
            };
            visit(listed, Name::new(name).ok()).map(|()| true)
        };
        match &mut *lock(&open.progress) {
            Some(saved) if saved.is_restored && at.offset != 0 => {
                offer_saved(&open.file, saved.resume(at.offset)?, &mut offer)
            }
            progress => {
                let progress = Progress::go_to(progress, &open.file, at.offset)?;
                offer_current(&open.file, progress, &mut offer)
            }
        }
    }
}

/// Takes an entry's name, inode, kind and following offset. Returns whether it had room.
type Offer<'a> = &'a mut dyn FnMut(&CStr, u64, FileType, u64) -> io::Result<bool>;

fn offer_current(directory: &File, progress: &mut Progress, offer: Offer) -> io::Result<()> {
    let mut index = 0;
    while let Some((Listed { name, next }, (inode, kind))) = progress.get(directory, index)?
        && offer(name, inode, kind, *next)?
    {
        index += 1;
    }
    Ok(())
}

/// Passes over the entries that are no longer there.
fn offer_saved(directory: &File, entries: &[Listed], offer: Offer) -> io::Result<()> {
    for Listed { name, next } in entries {
        let (inode, kind) = match Name::new(name).map(|name| Status::of_entry(directory, name)) {
            Ok(Ok(status)) => (status.0.stx_ino, status.kind()),
            Ok(Err(Errno::NOENT | Errno::NOTDIR)) => continue,
            Ok(Err(errno)) => return Err(errno.into()),
            // `.` or `..`, whose numbers are known from their nodes.
            Err(_) => (0, FileType::Directory),
        };
        if !offer(name, inode, kind, *next)? {
            break;
        }
    }
    Ok(())
}
