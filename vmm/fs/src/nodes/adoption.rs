//! Matching restored nodes with the files of the copy, by name and only when they are needed.
//!
//! A name has to lead to the same node as before. Otherwise the guest drops the entry, and with
//! it whatever is mounted there.

use std::ffi::CStr;
use std::os::fd::OwnedFd;

use rustix::io::{Errno, Result};

use super::table::Candidate;
use super::{NodeId, Nodes};
use crate::host::Identity;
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

    /// Gives a restored node the file that has its name, or else makes it stale.
    pub(super) fn adopt_entry(&mut self, id: NodeId, file: &Candidate) -> Result<()> {
        let node = self.get(id)?;
        // The kind decides what may be opened. And the guest never reads a node's link twice.
        let has_target = |target: &Vec<u8>| node.view.target_is_current(target);
        if file.status.kind() == node.kind && file.target.as_ref().is_none_or(has_target) {
            return self.adopt_candidate(id, file);
        }
        self.set_location(id, None);
        Err(Errno::STALE)
    }

    /// From now on the node stands for `file`, under its old inode number.
    pub fn adopt(&mut self, id: NodeId, file: &OwnedFd) -> Result<()> {
        self.adopt_candidate(id, &Candidate::of(file)?)
    }

    /// The same for a file that its name no longer leads to.
    pub fn adopt_unnamed(&mut self, id: NodeId, file: &OwnedFd) -> Result<()> {
        self.set_location(id, None);
        self.adopt(id, file)
    }

    fn adopt_candidate(&mut self, id: NodeId, file: &Candidate) -> Result<()> {
        let status = file.status;
        let identity = status.identity();
        let node = self.nodes.get_mut(&id).ok_or(Errno::STALE)?;
        let was_indexed = self.index.remove(id, node);
        node.stand_for(&status);
        // Files that the guest knows as two may be hard links in the copy.
        node.stands_for_one_link |=
            self.index.with(identity).is_some() || status.has_other_links() && file.is_on_overlay;
        // One without a name may yet be given one.
        if was_indexed || node.location.is_none() {
            self.index.insert(id, node);
        }
        self.numbers.inherit(identity, node.number);
        Ok(())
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
