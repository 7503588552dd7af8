//! Looking up, removing and renaming directory entries.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use fuse_backend_rs::abi::fuse_abi::ATTR_SUBMOUNT;
use fuse_backend_rs::api::filesystem::{Context, Entry};
use rustix::fs::{self, AtFlags, FileType, RenameFlags};
use rustix::io::{Errno, Result};

use super::attributes::{CACHE_TIME, report};
use super::{Share, lock};
use crate::host::{self, Status};
use crate::name::Name;
use crate::nodes::{NodeId, Nodes};

/// Gives the guest a reference to the entry `name` of `parent`, which has `status`.
pub fn announce(nodes: &mut Nodes, parent: NodeId, name: Name, status: &Status) -> Result<Entry> {
    // The host publishes a new version by swapping a link. A cached link would lead to a name
    // that is gone, and Linux does not try again after `ENOENT`.
    let may_be_swapped = status.kind() == FileType::Symlink
        && nodes
            .descriptor(parent)
            .is_ok_and(host::is_on_read_only_volume);
    let id = nodes.remember(parent, name, status)?;
    let node = nodes.get_mut(id)?;
    let (attr, attr_timeout) = report(node, status);
    Ok(Entry {
        inode: id,
        generation: 0,
        attr,
        attr_flags: if node.is_submount { ATTR_SUBMOUNT } else { 0 },
        attr_timeout,
        entry_timeout: if may_be_swapped {
            Duration::ZERO
        } else {
            CACHE_TIME
        },
    })
}

pub fn look_up(nodes: &mut Nodes, parent: NodeId, name: Name) -> Result<Entry> {
    let status = Status::of_entry(nodes.descriptor(parent)?, name)?;
    announce(nodes, parent, name, &status)
}

fn known_node(nodes: &mut Nodes, parent: NodeId, name: Name) -> Option<NodeId> {
    let status = Status::of_entry(nodes.descriptor(parent).ok()?, name).ok()?;
    nodes.find(parent, name, &status)
}

/// A node that is about to lose an entry. The guest may go on using it with no handle, as a
/// working directory or an open FIFO, so its descriptor is taken while it still has a name.
struct Leaving {
    id: NodeId,
    path: Arc<OwnedFd>,
}

impl Leaving {
    fn hold(nodes: &mut Nodes, id: NodeId) -> Option<Self> {
        let path = nodes.descriptor(id).ok()?;
        Some(Self { id, path })
    }

    fn left(self, nodes: &mut Nodes, parent: NodeId, name: Name) {
        nodes.displace(self.id, parent, name);
        nodes.keep(self.id, self.path);
    }
}

impl Share {
    pub(super) fn look_up(&self, caller: &Context, parent: NodeId, name: Name) -> Result<Entry> {
        let nodes = &mut *lock(&self.nodes);
        // A missing name is not cached, so a file made on the host can be opened at once.
        look_up(nodes, parent, name).map_err(|errno| {
            lock(&self.retries).end(caller);
            if errno == Errno::NOENT {
                nodes.give_up_on(parent, name);
            }
            // The name may be in a directory that has taken this one's place. `ESTALE` makes the
            // guest walk the path again, and no name can ever be found or made here.
            let is_directory = nodes
                .get(parent)
                .is_ok_and(|it| it.kind == FileType::Directory);
            match errno {
                Errno::NOENT if self.was_removed_by_host(nodes, parent) => Errno::STALE,
                // What stands in for a removed directory after a restore.
                Errno::NOTDIR if is_directory => Errno::STALE,
                _ => errno,
            }
        })
    }

    /// The guest never looks into a directory that it has removed itself.
    fn was_removed_by_host(&self, nodes: &mut Nodes, directory: NodeId) -> bool {
        nodes.is_in_place(directory) != Ok(true)
            && nodes
                .descriptor(directory)
                .is_ok_and(|path| self.proc_self_fd.is_removed(&path))
    }

    pub(super) fn read_link(&self, id: NodeId) -> Result<Vec<u8>> {
        let mut nodes = lock(&self.nodes);
        let target = fs::readlinkat(nodes.descriptor(id)?, c"", Vec::new())?.into_bytes();
        nodes.get_mut(id)?.view.note_target(&target);
        Ok(target)
    }

    pub(super) fn remove(&self, parent: NodeId, name: Name, flags: AtFlags) -> Result<()> {
        let nodes = &mut *lock(&self.nodes);
        let directory = nodes.descriptor(parent)?;
        let removed = known_node(nodes, parent, name).and_then(|id| Leaving::hold(nodes, id));
        fs::unlinkat(&directory, name.as_c_str(), flags)?;
        if let Some(removed) = removed {
            removed.left(nodes, parent, name);
        }
        Ok(())
    }

    pub(super) fn move_entry(
        &self,
        (old_parent, old_name): (NodeId, Name),
        (new_parent, new_name): (NodeId, Name),
        flags: u32,
    ) -> Result<()> {
        let flags = RenameFlags::from_bits(flags).ok_or(Errno::INVAL)?;
        let nodes = &mut *lock(&self.nodes);
        let (from, to) = (nodes.descriptor(old_parent)?, nodes.descriptor(new_parent)?);
        let source = known_node(nodes, old_parent, old_name);
        let target = known_node(nodes, new_parent, new_name);
        let replaced = target.and_then(|id| Leaving::hold(nodes, id));
        fs::renameat_with(&from, old_name.as_c_str(), &to, new_name.as_c_str(), flags)?;

        if let Some(source) = source {
            nodes.place(source, new_parent, new_name);
        }
        match (target, replaced) {
            // Renaming a file onto another of its own links does nothing.
            _ if target == source => {}
            (Some(target), _) if flags.contains(RenameFlags::EXCHANGE) => {
                nodes.place(target, old_parent, old_name);
            }
            (_, Some(replaced)) => replaced.left(nodes, new_parent, new_name),
            _ => {}
        }
        Ok(())
    }
}
