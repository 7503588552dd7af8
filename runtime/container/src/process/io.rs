//! What a new process inherits.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// The descriptors that a process starts with.
#[derive(Debug, Default)]
pub struct Io {
    /// Standard input, output and error; the caller's own if absent. A terminal replaces them.
    pub stdio: Option<[OwnedFd; 3]>,
    /// How many of the caller's descriptors after the standard three are passed on.
    pub preserved: u32,
}

impl Io {
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.stdio.iter().flatten().map(AsFd::as_fd)
    }
}
