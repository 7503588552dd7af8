//! What a server passes on to the next when its guest is suspended.
//!
//! The files stay open meanwhile, in another process. So their locks hold, and nothing that happens
//! to their names can keep the guest from waking.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use rustix::io::Errno;

use crate::handles::OpenFile;
use crate::host::Status;
use crate::nodes::{NodeId, Nodes, Table};
use crate::share::Share;
use crate::share::open::host_flags;
use crate::state::{BATCH, Record, SavedHandle, Writer};
use crate::{Error, lock};

impl Share {
    /// It has to come before the node's ranges.
    pub(super) fn keep_lock_owner(
        &self,
        node: NodeId,
        kept: &mut Vec<RawFd>,
        out: &mut Writer,
    ) -> Result<(), Error> {
        let owner = self.locks.existing(node);
        let owner = owner.as_deref().map(lock);
        let Some((file, is_writable)) = owner.as_ref().and_then(|it| it.file.as_ref()) else {
            return Ok(());
        };
        kept.push(file.as_raw_fd());
        let is_writable = *is_writable;
        out.put(&Record::LockOwner { node, is_writable })
    }

    pub(super) fn save_caches(&self, nodes: &Nodes, out: &mut Writer) -> Result<(), Error> {
        for batch in nodes.cached_contents().chunks(BATCH) {
            out.put(&Record::Cached(batch.to_vec()))?;
        }
        let watched = self.watches.nodes();
        (watched.chunks(BATCH)).try_for_each(|batch| out.put(&Record::Watched(batch.to_vec())))
    }

    pub(super) fn take_over(
        &self,
        nodes: &mut Table,
        saved: &SavedHandle,
        file: OwnedFd,
    ) -> Result<OpenFile, Errno> {
        let (id, status) = (saved.node, Status::of(&file)?);
        if status.kind() != nodes.get(id)?.kind {
            return Err(Errno::BADF);
        }
        // The mount differs in any case, since each server has its own namespace.
        let inode = |status: Status| (status.identity().device, status.identity().inode);
        let is_same = |path: &Arc<OwnedFd>| Status::of(path).map(inode) == Ok(inode(status));
        let path = match nodes.descriptor(id).ok().filter(is_same) {
            Some(path) => path,
            None => {
                let path = self.proc_self_fd.path_only(&file)?;
                nodes.adopt_unnamed(id, &path)?;
                Arc::new(path)
            }
        };
        nodes.pin(id, path);
        Ok(OpenFile::new(file, host_flags(saved.flags)))
    }

    pub(super) fn watch_again(&self, watched: &[NodeId]) {
        for id in watched {
            // Its file may have gone, which the watcher finds when it looks again.
            let _ = self.watch(*id);
        }
        self.watches.report_overflow();
    }
}
