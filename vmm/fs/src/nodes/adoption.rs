//! Matching restored nodes with the files of the copy, by name and only when they are needed.
//!
//! A name has to lead to the same node as before. Otherwise the guest drops the entry, and with
//! it whatever is mounted there.

use std::ffi::CStr;
use std::os::fd::OwnedFd;

use rustix::fs::{self, FileType};
use rustix::io::{Errno, Result};

use super::{NodeId, Nodes};
use crate::host::{self, Identity, Status};
use crate::name::Name;

impl Nodes {
    pub(super) fn awaits_file(&self, id: NodeId) -> bool {
        self.get(id).is_ok_and(|node| node.identity.is_none())
    }

    pub(super) fn awaiting_at(&self, parent: NodeId, name: Name) -> Option<NodeId> {
        let id = self.index.at(parent, name)?;
        self.awaits_file(id).then_some(id)
    }

    /// Makes stale a restored node whose file is not at `name`, before another file appears there.
    pub fn give_up_on(&mut self, parent: NodeId, name: Name) {
        if let Some(id) = self.awaiting_at(parent, name) {
            self.set_location(id, None);
        }
    }

    /// Gives a restored node the file that has its name in `parent`, or else makes it stale.
    pub(super) fn adopt_entry(&mut self, id: NodeId, parent: &OwnedFd) -> Result<OwnedFd> {
        match host::open_path(parent, self.location(id)?.name()?) {
            Ok(file) if self.can_adopt(id, &file)? => self.adopt(id, &file).map(|()| file),
            Ok(_) | Err(Errno::NOENT | Errno::NOTDIR) => {
                self.set_location(id, None);
                Err(Errno::STALE)
            }
            Err(errno) => Err(errno),
        }
    }

    /// The kind decides what may be opened. And the guest never reads a node's link twice.
    fn can_adopt(&self, id: NodeId, file: &OwnedFd) -> Result<bool> {
        let (node, kind) = (self.get(id)?, Status::of(file)?.kind());
        if kind != node.kind || kind != FileType::Symlink {
            return Ok(kind == node.kind);
        }
        let target = fs::readlinkat(file, c"", Vec::new())?;
        Ok(node.view.target_is_current(target.as_bytes()))
    }

    /// From now on the node stands for `file`, under its old inode number.
    pub fn adopt(&mut self, id: NodeId, file: &OwnedFd) -> Result<()> {
        let status = Status::of(file)?;
        let identity = status.identity();
        let node = self.nodes.get_mut(&id).ok_or(Errno::STALE)?;
        let was_indexed = self.index.remove(id, node);
        node.stand_for(&status);
        // Files that the guest knows as two may be hard links in the copy.
        node.stands_for_one_link |= self.index.with(identity).is_some()
            || status.has_other_links() && host::is_on_overlay(file);
        if was_indexed {
            self.index.insert(id, node);
        }
        self.numbers.inherit(identity, node.number);
        Ok(())
    }

    /// A node records one of its names, and the guest may come by another.
    pub(super) fn adopt_hard_links(&mut self) {
        for id in std::mem::take(&mut self.restored_hard_links) {
            // One that cannot be had stays as it is, or has become stale.
            let _ = self.descriptor(id);
        }
    }

    /// The number to list for an entry of `parent` that has `inode` on the host.
    pub fn listed_number(&mut self, parent: NodeId, name: &CStr, inode: u64) -> Result<u64> {
        if !self.numbers.are_inherited() {
            return Ok(inode);
        }
        let known = match Name::new(name) {
            Ok(name) => self.awaiting_at(parent, name),
            Err(_) if name == c".." => Some(self.location(parent).map_or(parent, |at| at.parent)),
            Err(_) => Some(parent),
        };
        if let Some(id) = known {
            return Ok(self.get(id)?.number);
        }
        let directory = self.identity(parent)?;
        self.numbers.of(Identity { inode, ..directory }, false)
    }
}
