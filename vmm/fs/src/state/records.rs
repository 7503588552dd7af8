//! The records of a saved state, as postcard encodes them: by position, so their order is fixed.
//!
//! ```text
//! Start  Nodes* Done  Moved*
//! ( Unnamed Data* Done | Handle [ Entries* Done ] | Flock | Ranges | Contents )*  Done
//! ```
//!
//! Version 1 has none of the last three. The records after `Contents` are only in the state of a
//! suspended guest, which is never stored and is read by the same program.

use std::ffi::CString;

use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
pub enum Record {
    Start {
        last_node: u64,
        last_handle: u64,
        root_number: u64,
        /// The guest threads that are between the two tries of an open.
        retries: Vec<i32>,
    },
    /// Each comes after its parent, which rules out a cycle.
    Nodes(Vec<SavedNode>),
    /// A node that the host has moved, by its path from the root. Shorter paths come first.
    Moved {
        node: u64,
        path: Vec<CString>,
        is_open: bool,
    },
    Unnamed(SavedFile),
    /// The rest of the frame belongs at this offset of the unnamed file.
    Data(u64),
    Handle(SavedHandle),
    Entries(Vec<Listed>),
    Done,
    Flock {
        node: u64,
        handle: u64,
        kind: LockKind,
    },
    /// The first and last byte of each locked range.
    Ranges {
        node: u64,
        ranges: Vec<(u64, u64, LockKind)>,
    },
    Contents(SavedContents),
    /// The next of the files that were kept open holds the node's ranges.
    LockOwner {
        node: u64,
        is_writable: bool,
    },
    /// The change time of each file whose pages the guest has cached.
    Cached(Vec<(u64, (i64, u32))>),
    Watched(Vec<u64>),
    /// In place of `Contents`, for a node whose file comes back with the guest.
    SameContents(u64),
}

#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
pub enum LockKind {
    Shared,
    Exclusive,
}

/// What an open file of the container's root held.
#[derive(Deserialize, Serialize)]
pub struct SavedContents {
    pub node: u64,
    pub size: u64,
    /// The inode and its change time. While they stay, so do the contents.
    pub stamp: (u64, (i64, u32)),
    pub checksum: u32,
}

#[derive(Deserialize, Serialize)]
pub struct SavedNode {
    pub id: u64,
    /// The parent and the name.
    pub location: Option<(u64, CString)>,
    /// The `S_IFMT` bits of the mode.
    pub kind: u32,
    pub number: u64,
    pub lookups: u64,
    pub is_mount_root: bool,
    pub is_submount: bool,
    pub stands_for_one_link: bool,
    pub view: SavedView,
}

#[derive(Default, Deserialize, Serialize)]
pub struct SavedView {
    pub size: u64,
    pub links: u32,
    pub modified: Option<(i64, u32)>,
    /// The CRC-32 of a link's target, if the guest has read it.
    pub target: Option<u32>,
}

/// A file that is in use but has no name in the share.
#[derive(Default, Deserialize, Serialize)]
pub struct SavedFile {
    pub node: u64,
    /// The root of the mount that it was on.
    pub home: Option<u64>,
    pub is_read_only: bool,
    pub size: u64,
    pub permissions: u32,
    pub user: u32,
    pub group: u32,
    pub accessed: (i64, u32),
    pub modified: (i64, u32),
}

#[derive(Default, Deserialize, Serialize)]
pub struct SavedHandle {
    pub id: u64,
    pub node: u64,
    /// The access mode and `O_APPEND`.
    pub flags: u32,
    /// If a listing is under way, the offset of the first of the entries that follow.
    pub listing_from: Option<u64>,
}

/// A directory entry, with the offset by which the guest asks for the one after it.
#[derive(Clone, Deserialize, Serialize)]
pub struct Listed {
    pub name: CString,
    pub next: u64,
}
