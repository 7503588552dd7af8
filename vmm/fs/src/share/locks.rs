//! The guest's locks, held on the host. No request waits for one: the guest asks again.
//!
//! The guest settles conflicts between its own processes. So its byte-range locks on a file have
//! one owner here, an open file that outlasts the guest's own. A `flock` is on the guest's handle.

use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::Relaxed;

use fuse_backend_rs::api::filesystem::FileLock;
use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, Result};

use super::Share;
use super::lock_table::{LAST_BYTE, Range, control, flock, set_flock};
use crate::handles::HandleId;
use crate::lock;
use crate::nodes::NodeId;
use crate::state::LockKind;

/// `None` is for unlocking.
fn kind_of(lock: &FileLock) -> Result<Option<LockKind>> {
    match lock.lock_type.cast_signed() {
        libc::F_RDLCK => Ok(Some(LockKind::Shared)),
        libc::F_WRLCK => Ok(Some(LockKind::Exclusive)),
        libc::F_UNLCK => Ok(None),
        _ => Err(Errno::INVAL),
    }
}

impl Share {
    pub(super) fn set_lock(
        &self,
        id: NodeId,
        handle: HandleId,
        wanted: &FileLock,
        is_flock: bool,
    ) -> Result<()> {
        let (open, kind) = (self.open_file_of(id, handle)?, kind_of(wanted)?);
        match kind {
            _ if is_flock => set_flock(&open, kind),
            Some(LockKind::Exclusive) if !open.is_writable => Err(Errno::BADF),
            None if self.locks.existing(id).is_none() => Ok(()),
            _ => self.lock_range(id, wanted.start..=wanted.end, kind, open.is_writable),
        }
    }

    pub(super) fn lock_range(
        &self,
        id: NodeId,
        range: Range,
        kind: Option<LockKind>,
        may_write: bool,
    ) -> Result<()> {
        let owner = self.locks.owner(id)?;
        let owner = &mut *lock(&owner);
        // Unlocking adds a range only by splitting one, and must always work for a whole one.
        let splits = |held: &Range| held.start() < range.start() && held.end() > range.end();
        let around = owner.ranges.get_key_value(range.start());
        let may_add = kind.is_some() || around.is_some_and(|(held, _)| splits(held));
        if may_add && owner.count.load(Relaxed) >= self.locks.limits.locked_ranges {
            return Err(Errno::NFILE);
        }
        let file = match &owner.file {
            Some((file, is_writable)) if *is_writable || !may_write => file,
            _ => {
                let file = self.open_owner(id, may_write)?;
                // They are all shared, so both owners can have them for a moment.
                for (held, kind) in owner.ranges.iter() {
                    control(&file, libc::F_OFD_SETLK, held, Some(*kind))?;
                }
                &owner.file.insert((file, may_write)).0
            }
        };
        control(file, libc::F_OFD_SETLK, &range, kind)?;
        let before = owner.ranges.len();
        match kind {
            Some(kind) => owner.ranges.insert(range, kind),
            None => owner.ranges.remove(range),
        }
        owner.count.fetch_add(owner.ranges.len(), Relaxed);
        owner.count.fetch_sub(before, Relaxed);
        Ok(())
    }

    /// Lets go of every lock on the host, or takes them all again. The guest must not be running.
    pub fn set_locks_held(&self, are_held: bool) -> Result<()> {
        for (.., open) in lock(&self.handles).all() {
            if let Some(kind) = *lock(&open.flock) {
                flock(open, are_held.then_some(kind))?;
            }
        }
        let owners: Vec<_> = lock(&self.locks.owners).values().cloned().collect();
        for owner in &owners {
            let owner = &*lock(owner);
            let Some((file, _)) = &owner.file else {
                continue;
            };
            for (range, kind) in owner.ranges.iter() {
                control(file, libc::F_OFD_SETLK, range, are_held.then_some(*kind))?;
            }
        }
        Ok(())
    }

    fn open_owner(&self, id: NodeId, may_write: bool) -> Result<OwnedFd> {
        let (path, kind) = self.path_and_kind(id)?;
        if kind != FileType::RegularFile {
            return Err(Errno::BADF);
        }
        let access = if may_write {
            OFlags::RDWR
        } else {
            OFlags::RDONLY
        };
        self.proc_self_fd.open(&path, kind, access)
    }

    /// A lock outside the guest that is in the way of `wanted`.
    pub(super) fn test_lock(
        &self,
        id: NodeId,
        handle: HandleId,
        wanted: &FileLock,
    ) -> Result<FileLock> {
        let (open, owner) = (self.open_file_of(id, handle)?, self.locks.existing(id));
        let owner = owner.as_deref().map(lock);
        let own = owner.as_ref().and_then(|owner| owner.file.as_ref());
        let asker = own.map_or(open.file.as_raw_fd(), |(file, _)| file.as_raw_fd());
        let range = wanted.start..=wanted.end;
        let found = control(&asker, libc::F_OFD_GETLK, &range, kind_of(wanted)?)?;
        let start = found.l_start.cast_unsigned();
        Ok(FileLock {
            start,
            end: match found.l_len {
                0 => LAST_BYTE,
                length => start + (length - 1).cast_unsigned(),
            },
            lock_type: found.l_type.cast_unsigned().into(),
            pid: 0,
        })
    }
}
