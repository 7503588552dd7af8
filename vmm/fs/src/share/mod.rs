//! The file system operations, grouped by what they act on.

mod attributes;
mod checkpoint;
mod create;
mod dispatch;
mod entries;
mod listing;
mod open;
mod transfer;
mod xattrs;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustix::io::Result;

use crate::Error;
use crate::handles::Handles;
use crate::host::ProcSelfFd;
use crate::limits::Limits;
use crate::nodes::Nodes;
use open::Retries;

/// A lock that is held while another is taken comes earlier in this order: an open file,
/// `nodes`, then `handles` or `retries`. Operations on names hold `nodes` throughout, so that
/// recorded locations never lag behind a rename. Reads, writes and syncs run without it.
pub struct Share {
    nodes: Mutex<Nodes>,
    handles: Mutex<Handles>,
    retries: Mutex<Retries>,
    proc_self_fd: ProcSelfFd,
}

impl Share {
    pub fn new(
        root: OwnedFd,
        proc_self_fd: OwnedFd,
        limits: Limits,
    ) -> std::result::Result<Self, Error> {
        let root = Arc::new(root);
        let nodes =
            Nodes::new(Arc::clone(&root), limits).map_err(|errno| Error::Root(errno.into()))?;
        let proc_self_fd = ProcSelfFd::new(proc_self_fd, &root)
            .map_err(|errno| Error::ProcSelfFd(errno.into()))?;
        Ok(Self {
            nodes: Mutex::new(nodes),
            handles: Mutex::new(Handles::new(limits.handles)),
            retries: Mutex::default(),
            proc_self_fd,
        })
    }

    /// Lets go of all that an earlier mount held.
    fn reset(&self) -> Result<()> {
        let mut nodes = lock(&self.nodes);
        lock(&self.handles).clear();
        *lock(&self.retries) = Retries::default();
        nodes.reset()
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
