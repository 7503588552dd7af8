//! The locks that the server holds on the host for the guest.

use crate::handles::OpenFile;
use crate::limits::Limits;
use crate::lock;
use crate::nodes::NodeId;
use crate::state::LockKind;
use rangemap::RangeInclusiveMap;
use rustix::fs;
use rustix::fs::FlockOperation;
use rustix::io::Errno;
use rustix::io::Result;
use std::collections::HashMap;
use std::os::fd::AsRawFd;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The first byte and the last.
pub type Range = std::ops::RangeInclusive<u64>;

pub const LAST_BYTE: u64 = i64::MAX as u64;

pub struct Locks {
    pub owners: Mutex<HashMap<NodeId, Arc<Mutex<Owner>>>>,
    pub ranges: Arc<AtomicUsize>,
    pub limits: Limits,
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

    pub fn existing(&self, id: NodeId) -> Option<Arc<Mutex<Owner>>> {
        lock(&self.owners).get(&id).cloned()
    }

    pub fn owner(&self, id: NodeId) -> Result<Arc<Mutex<Owner>>> {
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

pub struct Owner {
    /// With whether it is open for writing.
    pub file: Option<(OwnedFd, bool)>,
    pub ranges: RangeInclusiveMap<u64, LockKind>,
    /// Those of all owners.
    pub count: Arc<AtomicUsize>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        self.count.fetch_sub(self.ranges.len(), Relaxed);
    }
}

pub fn control(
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
    // A conversion that fails has given up the old lock.
    *held = None;
    flock(open, kind).map(|()| *held = kind)
}

/// Changes the host's lock, and not the record of it.
pub fn flock(open: &OpenFile, kind: Option<LockKind>) -> Result<()> {
    let operation = match kind {
        Some(LockKind::Shared) => FlockOperation::NonBlockingLockShared,
        Some(LockKind::Exclusive) => FlockOperation::NonBlockingLockExclusive,
        None => FlockOperation::Unlock,
    };
    fs::flock(&open.file, operation)
}
