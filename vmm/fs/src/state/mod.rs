//! The saved form of a server. It is released: to change a record, raise [`VERSION`] and keep a
//! reader for the old one.

mod records;
mod stream;

pub use crate::limits::VERSION;
pub use records::{
    Listed, LockKind, Record, SavedContents, SavedFile, SavedHandle, SavedNode, SavedView,
};
pub use stream::{Reader, Writer};

/// Nodes or directory entries in one record.
pub const BATCH: usize = 1024;

/// Leaves room to go on counting.
pub const MAX_ID: u64 = 1 << 62;
