//! Turning nodes into records, and records that cannot be trusted into nodes.

use std::ffi::CString;

use fuse_backend_rs::api::filesystem::ROOT_ID;
use rustix::fs::FileType;
use rustix::io::Result;

use super::node::Location;
use super::{GuestView, Node, NodeId, Nodes, Table};
use crate::Error;
use crate::host::Time;
use crate::name::Name;
use crate::state::SavedNode;

/// The most names of a path that go into a message.
const MAX_NAMES_SHOWN: usize = 64;

impl Node {
    pub fn saved(&self, id: NodeId, with_location: bool) -> SavedNode {
        let location = self.location.as_ref().filter(|_| with_location);
        SavedNode {
            id,
            location: location.map(|at| (at.parent, at.name.clone())),
            kind: self.kind.as_raw_mode(),
            number: self.number,
            lookups: self.lookups,
            is_mount_root: self.is_mount_root,
            is_submount: self.is_submount,
            stands_for_one_link: self.stands_for_one_link,
            view: self.view.saved(),
        }
    }
}

impl Nodes {
    pub fn last_id(&self) -> NodeId {
        self.last_id
    }

    pub fn begin_restore(&mut self, last_id: NodeId, root_number: u64) {
        self.last_id = last_id;
        if let Ok(root) = self.get_mut(ROOT_ID) {
            root.number = root_number;
        }
    }

    /// Adds a node that has no file yet. This makes no system call.
    pub fn restore(&mut self, saved: SavedNode) -> std::result::Result<(), Error> {
        let (id, kind) = (saved.id, FileType::from_raw_mode(saved.kind));
        self.check_room()
            .map_err(|_| Error::Damaged("it has too many inodes"))?;
        if id == 0 || id > self.last_id || self.nodes.contains_key(&id) {
            return Err(Error::Damaged("an inode's id is repeated or out of range"));
        }
        if kind == FileType::Unknown {
            return Err(Error::Damaged("an inode is of no known kind"));
        }
        let mut node = Node::without_file(kind, saved.number);
        if let Some((parent, name)) = saved.location {
            Name::new(&name).map_err(|_| Error::BAD_NAME)?;
            match self.get_mut(parent) {
                Ok(parent) if parent.kind == FileType::Directory => parent.children += 1,
                _ => return Err(Error::Damaged("an inode does not follow its directory")),
            }
            node.location = Some(Location { parent, name });
        }
        if kind != FileType::Directory && saved.view.links > 1 {
            self.restored_hard_links.push(id);
        }
        node.lookups = saved.lookups;
        node.is_mount_root = saved.is_mount_root;
        node.is_submount = saved.is_submount;
        node.stands_for_one_link = saved.stands_for_one_link;
        node.view = GuestView::restored(&saved.view);
        self.index.insert(id, &node);
        self.nodes.insert(id, node);
        Ok(())
    }

    pub fn cached_contents(&self) -> Vec<(NodeId, Time)> {
        let cached = |(id, node): (&NodeId, &Node)| Some((*id, node.view.contents?));
        self.nodes.iter().filter_map(cached).collect()
    }

    /// Only on the very same files does a change time show that the contents are the same.
    pub fn restore_cached_contents(&mut self, cached: &[(NodeId, Time)]) {
        for (id, changed) in cached {
            if let Ok(node) = self.get_mut(*id) {
                node.view.contents = Some(*changed);
            }
        }
    }

    /// Follows the last [`Self::restore`].
    pub fn reserve_numbers(&mut self) {
        let numbers = self.nodes.values().map(|node| node.number);
        self.numbers.reserve(numbers.collect());
    }

    /// Whether the node was restored with no name, and has been given no file.
    pub fn is_adrift(&self, id: NodeId) -> bool {
        self.awaits_file(id) && self.location(id).is_err()
    }

    /// The node's path in the share, for a message.
    pub fn describe(&self, mut id: NodeId) -> String {
        let mut names = Vec::new();
        while let Ok(at) = self.location(id)
            && names.len() < MAX_NAMES_SHOWN
        {
            names.push(at.name.clone());
            id = at.parent;
        }
        names.reverse();
        match id {
            ROOT_ID => describe_path(&names),
            _ if names.is_empty() => "a removed file".into(),
            _ => format!("...{}", describe_path(&names)),
        }
    }
}

impl Table<'_> {
    /// Puts a node that is adrift at `name` in the directory that `path` leads to.
    pub fn moor(&mut self, id: NodeId, path: &[Name], name: Name) -> Result<()> {
        let mut parent = ROOT_ID;
        for &name in path {
            let seen = self.sight(parent, name);
            let next = seen.and_then(|seen| self.remember(parent, name, &seen));
            self.forget(parent, 1);
            parent = next?;
        }
        self.place(id, parent, name);
        self.forget(parent, 1);
        self.descriptor(id).map(drop)
    }
}

/// The guest chose these names, so control characters are escaped.
pub fn describe_path(names: &[CString]) -> String {
    let show = |name: &CString| name.to_string_lossy().escape_debug().to_string();
    format!("/{}", names.iter().map(show).collect::<Vec<_>>().join("/"))
}
