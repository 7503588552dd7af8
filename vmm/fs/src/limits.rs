//! Bounds on what a guest can make the server hold.

use rustix::process::{Resource, getrlimit};

/// The most data in one read or write.
pub const MAX_TRANSFER_BYTES: usize = 1 << 20;
/// The longest request or reply: one transfer and its headers.
pub const MAX_MESSAGE_BYTES: usize = MAX_TRANSFER_BYTES + 4096;
/// Linux's own limit on an extended attribute's value, and on the list of names.
pub const MAX_XATTR_BYTES: usize = 1 << 16;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Inodes that the guest knows at one time.
    pub nodes: usize,
    /// Open files and directories. Each takes up to two descriptors: its own and its node's.
    pub handles: usize,
    /// Descriptors kept only to save reopening them.
    pub cached_descriptors: usize,
    /// Descriptors kept for nodes that have lost their name and so cannot be reopened.
    pub unlinked_descriptors: usize,
    /// Files with byte-range locks. Each takes a descriptor.
    pub locked_files: usize,
    /// The host's kernel keeps these in lists, which it walks for each new lock.
    pub locked_ranges: usize,
    /// Inodes that the host watches for the guest.
    pub watches: usize,
}

impl Limits {
    pub fn of_this_process() -> Self {
        let limit = getrlimit(Resource::Nofile).current;
        let limit = limit.and_then(|limit| usize::try_from(limit).ok());
        Self::for_descriptors(limit.unwrap_or(usize::MAX))
    }

    /// Divides `limit` descriptors so that a guest cannot starve the VMM's other devices.
    pub fn for_descriptors(limit: usize) -> Self {
        let left_to_the_vmm = (limit / 4).min(4096);
        let sixteenth = ((limit - left_to_the_vmm) / 16).clamp(1, 1 << 16);
        Self {
            nodes: 1 << 22,
            handles: 5 * sixteenth,
            cached_descriptors: (3 * sixteenth).min(1 << 14),
            unlinked_descriptors: sixteenth,
            locked_files: 2 * sixteenth,
            locked_ranges: 1 << 16,
            watches: 1 << 19,
        }
    }
}

pub const VERSION: u32 = 2;
