//! Looking up, removing and renaming directory entries.

use std::time::Duration;

use fuse_backend_rs::abi::fuse_abi::ATTR_SUBMOUNT;
use fuse_backend_rs::api::filesystem::{Context, Entry};
use rustix::fs::{self, AtFlags, FileType, RenameFlags};
use rustix::io::{Errno, Result};

use super::Share;
use super::attributes::{CACHE_TIME, report};
use crate::host::{self, Status};
use crate::lock;
use crate::name::Name;
use crate::nodes::{NodeId, Nodes, Sighting, Table};
use crate::watches::OwnChange;

/// Gives the guest a reference to the entry `name` of `parent`.
pub fn announce(nodes: &mut Table, parent: NodeId, name: Name, seen: &Sighting) -> Result<Entry> {
    // The host publishes a new version by swapping a link. A cached link would lead to a name
    // that is gone, and Linux does not try again after `ENOENT`.
    let may_be_swapped = seen.status.kind() == FileType::Symlink
        && nodes.unlocked(|| host::is_on_read_only_volume(&seen.directory));
    let id = nodes.remember(parent, name, seen)?;
    let mut entry = entry_of(nodes, id, &seen.status)?;
    if may_be_swapped {
        entry.entry_timeout = Duration::ZERO;
    }
    Ok(entry)
}

pub fn entry_of(nodes: &mut Nodes, id: NodeId, status: &Status) -> Result<Entry> {
    let node = nodes.get_mut(id)?;
    let (attr, attr_timeout) = report(node, status);
    Ok(Entry {
        inode: id,
        generation: 0,
        attr,
        attr_flags: if node.is_submount { ATTR_SUBMOUNT } else { 0 },
        attr_timeout,
        entry_timeout: CACHE_TIME,
    })
}

pub fn look_up(nodes: &mut Table, parent: NodeId, name: Name) -> Result<Entry> {
    let seen = nodes.sight(parent, name)?;
    announce(nodes, parent, name, &seen)
}

/// A node whose entry is about to change. Other requests cannot open it by name meanwhile, and the
/// guest may go on using it with no handle, as a working directory or an open FIFO.
struct Moving<'a> {
    share: &'a Share,
    id: NodeId,
    _own: Option<OwnChange<'a>>,
}

impl Drop for Moving<'_> {
    fn drop(&mut self) {
        self.share.nodes().unpin(self.id);
    }
}

impl Share {
    pub(super) fn look_up(&self, caller: &Context, parent: NodeId, name: Name) -> Result<Entry> {
        let nodes = &mut self.nodes();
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
    fn was_removed_by_host(&self, nodes: &mut Table, directory: NodeId) -> bool {
        nodes.is_in_place(directory) != Ok(true)
            && (nodes.descriptor(directory))
                .is_ok_and(|path| nodes.unlocked(|| self.proc_self_fd.is_removed(&path)))
    }

    pub(super) fn read_link(&self, id: NodeId) -> Result<Vec<u8>> {
        let target = fs::readlinkat(self.path_and_kind(id)?.0, c"", Vec::new())?.into_bytes();
        self.nodes().get_mut(id)?.view.note_target(&target);
        Ok(target)
    }

    fn hold(&self, parent: NodeId, name: Name) -> Option<Moving<'_>> {
        let id = {
            let nodes = &mut self.nodes();
            let seen = nodes.sight(parent, name).ok()?;
            let id = nodes.find(parent, name, &seen)?;
            let path = nodes.descriptor(id).ok()?;
            nodes.pin(id, path);
            id
        };
        Some(Moving {
            share: self,
            id,
            _own: self.own_change_to(id),
        })
    }

    pub(super) fn remove(&self, parent: NodeId, name: Name, flags: AtFlags) -> Result<()> {
        let _own = self.own_change_at(parent, name);
        let (directory, _) = self.path_and_kind(parent)?;
        let removed = self.hold(parent, name);
        fs::unlinkat(&directory, name.as_c_str(), flags)?;
        if let Some(removed) = &removed {
            let mut nodes = self.nodes();
            nodes.note_move(removed.id);
            nodes.displace(removed.id, parent, name);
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
        let places = [(old_parent, old_name), (new_parent, new_name)];
        let _own = places.map(|(parent, name)| self.own_change_at(parent, name));
        let (from, to) = (
            self.path_and_kind(old_parent)?,
            self.path_and_kind(new_parent)?,
        );
        let held = places.map(|(parent, name)| self.hold(parent, name));
        fs::renameat_with(
            from.0,
            old_name.as_c_str(),
            to.0,
            new_name.as_c_str(),
            flags,
        )?;

        let [source, target] = held.each_ref().map(|it| it.as_ref().map(|it| it.id));
        let mut nodes = self.nodes();
        if let Some(source) = source {
            nodes.note_move(source);
            nodes.place(source, new_parent, new_name);
        }
        // Renaming a file onto another of its own links does nothing.
        if let Some(target) = target.filter(|_| target != source) {
            nodes.note_move(target);
            if flags.contains(RenameFlags::EXCHANGE) {
                nodes.place(target, old_parent, old_name)
            } else {
                nodes.displace(target, new_parent, new_name)
            }
        }
        Ok(())
    }
}
