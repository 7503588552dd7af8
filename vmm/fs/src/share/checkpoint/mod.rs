//! Saving a share's state, and restoring it on a copy of the files.

mod contents;
mod restore;
mod save;
mod suspension;
mod unnamed;

/// The most directory entries that the listings under way may have ahead of them, in all.
const MAX_LISTED: usize = 1 << 22;
/// The most data that removed files may hold, in all. Each hard link on an overlay counts anew, so
/// the size of the share is no bound.
const MAX_UNNAMED_GIB: u64 = 16;
