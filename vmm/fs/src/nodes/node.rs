//! What is recorded about one inode. It is plain data, with no descriptor in it.

use std::ffi::CString;

use rustix::fs::FileType;
use rustix::io::Result;

use super::GuestView;
use crate::host::{Identity, Status, Time};
use crate::name::Name;

/// The directory entry by which a node was last reached.
#[derive(Clone, Eq, Hash, PartialEq)]
pub struct Location {
    pub parent: NodeId,
    pub name: CString,
}

impl Location {
    pub fn new(parent: NodeId, name: Name) -> Self {
        let name = name.as_c_str().to_owned();
        Self { parent, name }
    }

    pub fn is(&self, parent: NodeId, name: Name) -> bool {
        self.parent == parent && self.name.as_c_str() == name.as_c_str()
    }

    pub fn name(&self) -> Result<Name<'_>> {
        Name::new(&self.name)
    }
}

pub struct Node {
    /// Absent after a restore, until the node has adopted a file.
    pub(super) identity: Option<Identity>,
    pub kind: FileType,
    born: Option<Time>,
    /// Absent for the root, and once the guest has removed that entry.
    pub location: Option<Location>,
    /// The inode number that the guest sees.
    pub number: u64,
    /// Whether it is on another mount than its parent.
    pub is_mount_root: bool,
    /// Whether the guest makes it a file system of its own.
    pub is_submount: bool,
    /// On an overlay, hard links from a lower layer share an identity until one is changed, and
    /// then only that one is copied up. So each gets a node, or a write could hit another name.
    pub(super) stands_for_one_link: bool,
    /// Whether its file is a sealed copy of one that was removed from a read-only mount.
    pub is_sealed: bool,
    pub view: GuestView,
    /// References that the guest has yet to forget.
    pub lookups: u64,
    /// The count of the guest's moves when it last moved or removed this one.
    pub(super) last_move: u64,
    /// Nodes whose location is in this directory.
    pub(super) children: usize,
    pub handles: usize,
}

impl Node {
    pub(super) fn new(status: &Status, number: u64) -> Self {
        let mut node = Self::without_file(status.kind(), number);
        node.stand_for(status);
        node
    }

    pub(super) fn without_file(kind: FileType, number: u64) -> Self {
        Self {
            identity: None,
            kind,
            born: None,
            location: None,
            number,
            is_mount_root: false,
            is_submount: false,
            stands_for_one_link: false,
            is_sealed: false,
            view: GuestView::default(),
            lookups: 0,
            last_move: 0,
            children: 0,
            handles: 0,
        }
    }

    pub(super) fn stand_for(&mut self, status: &Status) {
        self.identity = Some(status.identity());
        self.born = status.born();
    }

    /// Tells this file from a later one that was given its inode number.
    pub(super) fn matches(&self, status: &Status, is_on_overlay: bool) -> bool {
        // An overlay gives a file a new birth time when it copies it up.
        self.identity == Some(status.identity())
            && self.kind == status.kind()
            && (self.born == status.born() || is_on_overlay)
    }

    pub(super) fn is_unused(&self) -> bool {
        self.lookups == 0 && self.children == 0 && self.handles == 0
    }
}

/// Never reused, so a stale one cannot come to mean another file.
pub type NodeId = u64;
