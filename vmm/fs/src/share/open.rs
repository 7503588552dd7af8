//! Opening and closing, and with them close-to-open consistency.
//!
//! The guest caches names and attributes, and virtio-fs gives the host no way to recall them.
//! But Linux answers `ESTALE` from an open by looking the whole path up afresh and trying once
//! more. So an open that rests on outdated facts is refused, and its second try is let through.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use fuse_backend_rs::api::filesystem::{Context, OpenOptions};
use rustix::fs::{FileType, OFlags};
use rustix::io::{Errno, Result};

use super::Share;
use crate::handles::{HandleId, OpenFile};
use crate::host::Status;
use crate::lock;
use crate::nodes::{NodeId, Nodes, Table};

/// Keeps only the access mode and `O_APPEND`. The guest kernel turns `O_TRUNC` and `O_SYNC`
/// into requests of their own, and no other flag is the host's business.
pub fn host_flags(guest_flags: u32) -> OFlags {
    let flags = OFlags::from_bits_retain(guest_flags);
    let access = match flags & OFlags::ACCMODE {
        OFlags::RDONLY => OFlags::RDONLY,
        OFlags::WRONLY => OFlags::WRONLY,
        _ => OFlags::RDWR,
    };
    access | (flags & OFlags::APPEND)
}

impl Share {
    pub(super) fn open_file(
        &self,
        caller: &Context,
        id: NodeId,
        guest_flags: u32,
    ) -> Result<(HandleId, OpenOptions)> {
        let (path, kind) = self.prepare_open(caller, id)?;
        if kind == FileType::Directory {
            return Err(Errno::ISDIR);
        }
        let flags = host_flags(guest_flags);
        let file = self.proc_self_fd.open(&path, kind, flags)?;
        let status = Status::of(&file)?;

        let nodes = &mut self.nodes();
        let handle = self.add_handle(nodes, id, path, file, flags)?;
        let mut options = OpenOptions::empty();
        let pages_are_current = nodes.get_mut(id)?.view.note_open(&status);
        options.set(OpenOptions::KEEP_CACHE, pages_are_current);
        Ok((handle, options))
    }

    pub(super) fn open_directory(
        &self,
        caller: &Context,
        id: NodeId,
        guest_flags: u32,
    ) -> Result<HandleId> {
        let (path, kind) = self.prepare_open(caller, id)?;
        // Not by O_DIRECTORY, which the stand-in for a removed directory would fail.
        if kind == FileType::RegularFile {
            return Err(Errno::NOTDIR);
        }
        let flags = OFlags::RDONLY;
        let unseen = OFlags::from_bits_retain(guest_flags) & OFlags::NOATIME;
        let file = self.proc_self_fd.open(&path, kind, flags | unseen)?;
        self.add_handle(&mut self.nodes(), id, path, file, flags)
    }

    fn prepare_open(&self, caller: &Context, id: NodeId) -> Result<(Arc<OwnedFd>, FileType)> {
        let nodes = &mut self.nodes();
        let kind = nodes.get(id)?.kind;
        let is_second_try = lock(&self.retries).end(caller);
        if !is_second_try && is_current(nodes, id) != Ok(true) {
            return Err(lock(&self.retries).begin(caller));
        }
        Ok((nodes.descriptor(id)?, kind))
    }

    pub(super) fn add_handle(
        &self,
        nodes: &mut Nodes,
        id: NodeId,
        path: Arc<OwnedFd>,
        file: OwnedFd,
        flags: OFlags,
    ) -> Result<HandleId> {
        // Another queue may have carried a FORGET since the caller looked.
        nodes.get(id)?;
        let handle = lock(&self.handles).insert(id, OpenFile::new(file, flags))?;
        nodes.pin(id, path);
        Ok(handle)
    }

    pub(super) fn close(&self, id: NodeId, handle: HandleId) -> Result<()> {
        let _own = self.own_change_to(id);
        let _closed = lock(&self.handles).remove(id, handle)?;
        let is_last = {
            let mut nodes = self.nodes();
            nodes.unpin(id);
            !nodes.get(id).is_ok_and(|node| node.handles > 0)
        };
        self.locks.after_close(id, is_last);
        Ok(())
    }

    /// Whether the file may have changed since the guest last opened it or asked this.
    pub fn revalidate(&self, id: NodeId) -> Result<bool> {
        let status = self.status(id)?;
        Ok(!self.nodes().get_mut(id)?.view.note_open(&status))
    }
}

/// Whether the name and attributes that the guest has cached still hold on the host.
fn is_current(nodes: &mut Table, id: NodeId) -> Result<bool> {
    if nodes.get(id)?.kind == FileType::RegularFile {
        let path = nodes.descriptor(id)?;
        let status = nodes.unlocked(|| Status::of(path))?;
        if !nodes.get(id)?.view.attributes_are_current(&status) {
            return Ok(false);
        }
    }
    nodes.is_in_place(id)
}
