//! The file system operations, grouped by what they act on.

mod attributes;
mod checkpoint;
mod create;
mod dispatch;
mod entries;
mod events;
mod listing;
mod lock_table;
mod locks;
mod open;
mod retries;
mod transfer;
mod xattrs;

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::fs::{FileType, Mode};
use rustix::io::Result;

pub use create::NewEntry;
pub use transfer::Extent;

use crate::handles::{HandleId, Handles, OpenFile};
use crate::host::ProcSelfFd;
use crate::limits::Limits;
use crate::nodes::{NodeId, Nodes, Table};
use crate::watches::Watches;
use crate::{Error, HostFiles, lock};
use lock_table::Locks;
use retries::Retries;

/// A lock that is held while another is taken comes earlier in this order: those of one file,
/// `nodes`, then any other. Only the first kind is held during a call that may wait for a disk.
pub struct Share {
    nodes: Mutex<Nodes>,
    handles: Mutex<Handles>,
    retries: Mutex<Retries>,
    locks: Locks,
    pub watches: Watches,
    proc_self_fd: ProcSelfFd,
}

impl Share {
    pub fn new(files: HostFiles, limits: Limits) -> std::result::Result<Self, Error> {
        let root = Arc::new(files.root);
        let nodes =
            Nodes::new(Arc::clone(&root), limits).map_err(|errno| Error::Root(errno.into()))?;
        let proc_self_fd = ProcSelfFd::new(files.proc_self_fd, &root)
            .map_err(|errno| Error::ProcSelfFd(errno.into()))?;
        let watches = Watches::new(files.inotify, limits.watches)
            .map_err(|errno| Error::Watches(errno.into()))?;
        // Each request brings its caller's.
        rustix::process::umask(Mode::empty());
        Ok(Self {
            nodes: Mutex::new(nodes),
            handles: Mutex::new(Handles::new(limits.handles)),
            retries: Mutex::default(),
            locks: Locks::new(limits),
            watches,
            proc_self_fd,
        })
    }

    /// Lets go of all that an earlier mount held.
    fn reset(&self) -> Result<()> {
        let mut nodes = self.nodes();
        lock(&self.handles).clear();
        *lock(&self.retries) = Retries::default();
        self.locks.clear();
        self.watches.clear();
        nodes.reset()
    }

    fn nodes(&self) -> Table<'_> {
        Table::lock(&self.nodes)
    }

    fn path_and_kind(&self, id: NodeId) -> Result<(Arc<OwnedFd>, FileType)> {
        let mut nodes = self.nodes();
        Ok((nodes.descriptor(id)?, nodes.get(id)?.kind))
    }

    fn open_file_of(&self, id: NodeId, handle: HandleId) -> Result<Arc<OpenFile>> {
        lock(&self.handles).get(id, handle)
    }
}
