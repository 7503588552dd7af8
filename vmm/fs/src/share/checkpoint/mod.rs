//! Saving a share's state, and restoring it on a copy of the files.

mod restore;
mod save;
mod unnamed;

/// The most directory entries that the listings under way may have ahead of them, in all.
const MAX_LISTED: usize = 1 << 22;
