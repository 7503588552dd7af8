//! Reading directories. Nothing is kept between requests: the guest's offset is the host's.

use std::io;
use std::mem::MaybeUninit;

use fuse_backend_rs::abi::fuse_abi::{Dirent, EntryOut};
use fuse_backend_rs::api::filesystem::{DirEntry, Entry};
use rustix::fs::{self, FileType, RawDir, SeekFrom};

use super::entries::look_up;
use super::transfer::Extent;
use super::{Share, lock};
use crate::name::Name;

/// Linux asks for one page of entries at a time.
const BUFFER_BYTES: usize = 4096;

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
            let nodes = &mut *lock(&self.nodes);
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

    /// Visits just the entries that fit in the reply, at `extra_bytes` more for each. A lookup
    /// that never reached the guest would never be forgotten.
    fn visit_entries(
        &self,
        at: Extent,
        extra_bytes: usize,
        mut visit: impl FnMut(DirEntry, Option<Name>) -> io::Result<()>,
    ) -> io::Result<()> {
        let open = lock(&self.handles).get(at.node, at.handle)?;
        let directory = &lock(&open).file;
        fs::seek(directory, SeekFrom::Start(at.offset))?;
        let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
        let mut entries = RawDir::new(directory, &mut buffer);
        let mut room = at.length;
        while let Some(entry) = entries.next() {
            let entry = entry?;
            let name = entry.file_name();
            let bytes = extra_bytes + size_of::<Dirent>() + name.count_bytes();
            let Some(left) = room.checked_sub(bytes.next_multiple_of(8) as u64) else {
                break;
            };
            room = left;
            let listed = DirEntry {
                ino: entry.ino(),
                offset: entry.next_entry_cookie(),
                type_: type_code(entry.file_type()),
                name: name.to_bytes(),
            };
            visit(listed, Name::new(name).ok())?;
        }
        Ok(())
    }
}
