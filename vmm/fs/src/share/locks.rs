//! The guest's locks, held on the host. No request waits for one: the guest asks again.
//!
//! The guest settles conflicts between its own processes. So its byte-range locks on a file have
//! one owner here, an open file that outlasts the guest's own. A `flock` is on the guest's handle.

use std::collections::HashMap;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fuse_backend_rs::api::filesystem::FileLock;
use rangemap::RangeInclusiveMap;
use rustix::fs::{self, FileType, FlockOperation, OFlags};
use rustix::io::{Errno, Result};

use super::Share;
use crate::handles::{HandleId, OpenFile};
use crate::limits::Limits;
use crate::lock;
use crate::nodes::NodeId;
use crate::state::LockKind;

/// The first byte and the last.
pub type Range = std::ops::RangeInclusive<u64>;

const LAST_BYTE: u64 = i64::MAX as u64;

pub struct Locks {
    owners: Mutex<HashMap<NodeId, Arc<Mutex<Owner>>>>,
    ranges: Arc<AtomicUsize>,
    limits: Limits,
}

struct Owner {
    /// With whether it is open for writing.
    file: Option<(OwnedFd, bool)>,
    ranges: RangeInclusiveMap<u64, LockKind>,
    /// Those of all owners.
    count: Arc<AtomicUsize>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.count.fetch_sub(self.ranges.len(), Relaxed);
    }
}

impl Locks {
    pub fn new(limits: Limits) -> Self {
        Self {
            owners: Mutex::default(),
            ranges: Arc::default(),
            limits,
        }
    }

    pub fn clear(&self) {
        lock(&self.owners).clear();
    }

    fn existing(&self, id: NodeId) -> Option<Arc<Mutex<Owner>>> {
        lock(&self.owners).get(&id).cloned()
    }

    fn owner(&self, id: NodeId) -> Result<Arc<Mutex<Owner>>> {
        let mut owners = lock(&self.owners);
        // Not ENOLCK, which the guest takes for a file system without locks.
        if owners.len() >= self.limits.locked_files && !owners.contains_key(&id) {
            return Err(Errno::NFILE);
        }
        let new = || Owner {
            file: None,
            ranges: RangeInclusiveMap::new(),
            count: Arc::clone(&self.ranges),
        };
        let owner = owners.entry(id).or_insert_with(|| Mutex::new(new()).into());
        Ok(Arc::clone(owner))
    }

    /// An owner that is open for writing would keep the file from being executed.
    pub fn after_close(&self, id: NodeId, is_last: bool) {
        let mut owners = lock(&self.owners);
        // With the table locked, nobody else can come to hold it.
        let is_idle = |owner: &Arc<Mutex<Owner>>| {
            Arc::strong_count(owner) == 1 && lock(owner).ranges.is_empty()
        };
        let unused = (owners.get(&id)).is_some_and(|owner| is_last || is_idle(owner));
        let owner = unused.then(|| owners.remove(&id));
        drop(owners);
        drop(owner);
    }

    pub fn held(&self, id: NodeId) -> Vec<(u64, u64, LockKind)> {
        let Some(owner) = self.existing(id) else {
            return Vec::new();
        };
        let flat = |(range, kind): (&Range, &LockKind)| (*range.start(), *range.end(), *kind);
        lock(&owner).ranges.iter().map(flat).collect()
    }
}

/// `None` is for unlocking.
fn kind_of(lock: &FileLock) -> Result<Option<LockKind>> {
    match lock.lock_type.cast_signed() {
        libc::F_RDLCK => Ok(Some(LockKind::Shared)),
        libc::F_WRLCK => Ok(Some(LockKind::Exclusive)),
        libc::F_UNLCK => Ok(None),
        _ => Err(Errno::INVAL),
    }
}

fn control(
    file: &impl AsRawFd,
    command: libc::c_int,
    range: &Range,
    kind: Option<LockKind>,
) -> Result<libc::flock> {
    if range.is_empty() || *range.end() > LAST_BYTE {
        return Err(Errno::INVAL);
    }
    let kind = match kind {
        Some(LockKind::Shared) => libc::F_RDLCK,
        Some(LockKind::Exclusive) => libc::F_WRLCK,
        None => libc::F_UNLCK,
    };
    let mut lock = libc::flock {
        l_type: kind.try_into().map_err(|_| Errno::INVAL)?,
        l_whence: 0,
        l_start: range.start().cast_signed(),
        l_len: match *range.end() {
            LAST_BYTE => 0,
            last => (last - range.start() + 1).cast_signed(),
        },
        l_pid: 0,
    };
    // SAFETY: both commands take a whole `flock`, and keep no pointer to it.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        0 => Ok(lock),
        _ => match Errno::from_io_error(&std::io::Error::last_os_error()) {
            Some(Errno::ACCESS) => Err(Errno::AGAIN),
            errno => Err(errno.unwrap_or(Errno::IO)),
        },
    }
}

pub fn set_flock(open: &OpenFile, kind: Option<LockKind>) -> Result<()> {
    let mut held = lock(&open.flock);
    let operation = match kind {
        Some(LockKind::Shared) => FlockOperation::NonBlockingLockShared,
        Some(LockKind::Exclusive) => FlockOperation::NonBlockingLockExclusive,
        None => FlockOperation::Unlock,
    };
    // A conversion that fails has given up the old lock.
    *held = None;
    fs::flock(&open.file, operation).map(|()| *held = kind)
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

    fn open_owner(&self, id: NodeId, may_write: bool) -> Result<OwnedFd> {
        let (path, kind) = self.path_and_kind(id)?;
        if kind != FileType::RegularFile {
            return Err(Errno::BADF);
        }
        let access = match may_write {
            true => OFlags::RDWR,
            false => OFlags::RDONLY,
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
