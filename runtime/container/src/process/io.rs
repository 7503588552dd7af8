//! What a new process inherits.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use super::module::Module;

/// The descriptors that a process starts with.
#[derive(Debug, Default)]
pub struct Io {
    /// Standard input, output and error; the caller's own if absent. A terminal replaces them.
    pub stdio: Option<[OwnedFd; 3]>,
    /// How many of the caller's descriptors after the standard three are passed on.
    pub preserved: u32,
    /// If its program is WebAssembly.
    pub module: Option<Module>,
}

impl Io {
    pub(crate) fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let modules = self.module.iter().flat_map(Module::descriptors);
        self.stdio.iter().flatten().map(AsFd::as_fd).chain(modules)
    }
}
