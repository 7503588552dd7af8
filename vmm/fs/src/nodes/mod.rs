//! The table of inodes that the guest knows.
//!
//! Each node records its parent and name, so the table is a forest from which a descriptor can
//! be opened again at any time. Descriptors are kept apart, as a cache.

mod adoption;
mod descriptors;
mod index;
mod node;
mod numbers;
mod saved;
mod survey;
mod table;
mod view;

use std::collections::HashMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use fuse_backend_rs::api::filesystem::ROOT_ID;
use rustix::fs::FileType;
use rustix::io::{Errno, Result};

use crate::host::{Identity, Status};
use crate::limits::Limits;
use crate::name::Name;
use descriptors::{Descriptors, Need};
use index::Index;
pub use node::{Location, Node, NodeId};
use numbers::Numbers;
pub use saved::describe_path;
pub use survey::Survey;
pub use table::{Sighting, Table};
use view::GuestView;

pub struct Nodes {
    nodes: HashMap<NodeId, Node>,
    index: Index,
    numbers: Numbers,
    /// Restored nodes that had several names, until the first such file is looked up.
    restored_hard_links: Vec<NodeId>,
    last_id: NodeId,
    /// How many names the guest has moved or removed.
    moves: u64,
    descriptors: Descriptors,
    limits: Limits,
}

impl Nodes {
    pub fn new(root: Arc<OwnedFd>, limits: Limits) -> Result<Self> {
        let status = Status::of(&root)?;
        if status.kind() != FileType::Directory {
            return Err(Errno::NOTDIR);
        }
        let mut descriptors = Descriptors::new(limits);
        descriptors.put(ROOT_ID, root, Need::Pinned);
        Ok(Self {
            nodes: HashMap::from([(ROOT_ID, Node::new(&status, status.0.stx_ino))]),
            index: Index::default(),
            numbers: Numbers::default(),
            restored_hard_links: Vec::new(),
            last_id: ROOT_ID,
            moves: 0,
            descriptors,
            limits,
        })
    }

    /// Forgets everything but the root.
    pub fn reset(&mut self) -> Result<()> {
        let last_id = self.last_id;
        let root = self.held_descriptor(ROOT_ID).ok_or(Errno::STALE)?;
        *self = Self::new(root, self.limits)?;
        self.last_id = last_id;
        Ok(())
    }

    pub fn get(&self, id: NodeId) -> Result<&Node> {
        self.nodes.get(&id).ok_or(Errno::STALE)
    }

    pub fn get_mut(&mut self, id: NodeId) -> Result<&mut Node> {
        self.nodes.get_mut(&id).ok_or(Errno::STALE)
    }

    pub fn check_room(&self) -> Result<()> {
        if self.nodes.len() < self.limits.nodes {
            Ok(())
        } else {
            Err(Errno::NFILE)
        }
    }

    fn location(&self, id: NodeId) -> Result<&Location> {
        self.get(id)?.location.as_ref().ok_or(Errno::STALE)
    }

    fn identity(&self, id: NodeId) -> Result<Identity> {
        self.get(id)?.identity.ok_or(Errno::STALE)
    }

    /// Stores `file` as the node's descriptor, for as long as the node's state calls for.
    pub fn keep(&mut self, id: NodeId, file: Arc<OwnedFd>) {
        let need = match self.nodes.get(&id) {
            None => return self.descriptors.discard(file),
            Some(node) if id == ROOT_ID || node.handles > 0 => Need::Pinned,
            Some(node) if node.location.is_none() => Need::Unlinked,
            Some(_) => Need::Cached,
        };
        self.descriptors.put(id, file, need);
    }

    /// The node that may stand for the entry `name` of `parent`, which has `status`.
    fn indexed(&self, parent: NodeId, name: Name, status: &Status) -> Option<NodeId> {
        let identity = status.identity();
        let here = self.index.at(parent, name);
        let here = here.filter(|&id| self.identity(id) == Ok(identity));
        here.or_else(|| self.index.with(identity))
    }

    /// Counts the guest's first reference to a file that was made in `parent` without a name.
    pub fn remember_unnamed(&mut self, parent: NodeId, status: &Status) -> Result<NodeId> {
        let id = self.insert(parent, status, false)?;
        self.get_mut(id)?.lookups = 1;
        self.set_location(id, None);
        Ok(id)
    }

    fn insert(&mut self, parent: NodeId, status: &Status, is_one_link: bool) -> Result<NodeId> {
        self.check_room()?;
        let (identity, above) = (status.identity(), self.identity(parent)?);
        let is_directory = status.kind() == FileType::Directory;
        // A directory on another device becomes a file system of its own in the guest. A file
        // cannot, so its number has to differ from those of its neighbours.
        let is_foreign = identity.device != above.device;
        let number = self.numbers.of(identity, is_foreign && !is_directory)?;
        let mut node = Node::new(status, number);
        node.is_mount_root = identity.mount != above.mount;
        // A btrfs subvolume has its own device and inode numbers without being a mount.
        node.is_submount = is_directory && (node.is_mount_root || is_foreign);
        node.stands_for_one_link = is_one_link;
        self.last_id += 1;
        self.nodes.insert(self.last_id, node);
        Ok(self.last_id)
    }

    /// Records that the node is now reached as `name` in `parent`.
    pub fn place(&mut self, id: NodeId, parent: NodeId, name: Name) {
        // After moves on the host, outdated locations could close a cycle, around which
        // `descriptor` would walk for ever.
        if self.is_at(id, parent, name) || self.is_above(id, parent) {
            return;
        }
        if let Ok(directory) = self.get_mut(parent) {
            directory.children += 1;
            self.give_up_on(parent, name);
            self.set_location(id, Some(Location::new(parent, name)));
        }
    }

    /// Records that the guest has changed the node's names.
    pub fn note_move(&mut self, id: NodeId) {
        self.moves += 1;
        if let Some(node) = self.nodes.get_mut(&id) {
            node.last_move = self.moves;
        }
    }

    /// The files that are bound one by one. The guest has no file system of their own for them.
    pub fn bound_files(&self) -> Vec<NodeId> {
        let is_bound = |node: &Node| node.is_mount_root && node.kind == FileType::RegularFile;
        let bound = self.nodes.iter().filter(|(_, node)| is_bound(node));
        bound.map(|(&id, _)| id).collect()
    }

    /// Records that the entry `name` in `parent`, which led to the node, is gone.
    pub fn displace(&mut self, id: NodeId, parent: NodeId, name: Name) {
        if self.is_at(id, parent, name) {
            self.set_location(id, None);
        }
    }

    fn is_at(&self, id: NodeId, parent: NodeId, name: Name) -> bool {
        self.location(id).is_ok_and(|at| at.is(parent, name))
    }

    fn is_above(&self, id: NodeId, other: NodeId) -> bool {
        let has_children = self.get(id).is_ok_and(|node| node.children > 0);
        id == other || has_children && self.upwards_from(other).any(|above| above == id)
    }

    /// The node and its ancestors.
    fn upwards_from(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |&id| self.location(id).ok().map(|at| at.parent))
    }

    fn set_location(&mut self, id: NodeId, location: Option<Location>) {
        let Some(node) = self.nodes.get_mut(&id) else {
            return;
        };
        self.index.remove(id, node);
        let old = std::mem::replace(&mut node.location, location);
        self.index.insert(id, node);
        if let Some(old) = old
            && let Ok(parent) = self.get_mut(old.parent)
        {
            parent.children -= 1;
            self.settle(old.parent);
        }
        self.settle(id);
    }

    pub fn forget(&mut self, id: NodeId, count: u64) {
        if let Ok(node) = self.get_mut(id) {
            node.lookups = node.lookups.saturating_sub(count);
            self.settle(id);
        }
    }

    /// Holds the node and its descriptor for a handle, whatever happens to its name.
    pub fn pin(&mut self, id: NodeId, file: Arc<OwnedFd>) {
        if let Ok(node) = self.get_mut(id) {
            node.handles += 1;
            self.keep(id, file);
        }
    }

    pub fn unpin(&mut self, id: NodeId) {
        if let Ok(node) = self.get_mut(id) {
            node.handles = node.handles.saturating_sub(1);
            self.settle(id);
        }
    }

    /// After a change to a node, drops it and its ancestors for as long as they are unused.
    fn settle(&mut self, mut id: NodeId) {
        while id != ROOT_ID
            && self.get(id).is_ok_and(Node::is_unused)
            && let Some(node) = self.nodes.remove(&id)
        {
            self.descriptors.remove(id);
            self.index.remove(id, &node);
            let Some(location) = node.location else {
                return;
            };
            id = location.parent;
            if let Ok(parent) = self.get_mut(id) {
                parent.children -= 1;
            }
        }
        if let Some(file) = self.descriptors.get(id) {
            self.keep(id, file);
        }
    }
}
