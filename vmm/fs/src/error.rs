//! What can go wrong with the server as a whole.

use std::io;

use crate::limits::MAX_MESSAGE_BYTES;
use crate::state::VERSION;

/// Why a server could not be started, saved or restored, or why a request got no proper reply.
///
/// A file operation that fails is not an `Error`: the guest gets its errno in the reply.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot share the root directory: {0}")]
    Root(io::Error),
    #[error("cannot reopen files through the descriptor for /proc/self/fd: {0}")]
    ProcSelfFd(io::Error),
    #[error("cannot prepare to watch files: {0}")]
    Watches(io::Error),
    #[error("bad descriptor chain: {0}")]
    Chain(String),
    #[error("a request or reply buffer of {0} bytes is over the limit of {MAX_MESSAGE_BYTES}")]
    Oversized(usize),
    #[error("malformed FUSE request: {0}")]
    Request(fuse_backend_rs::Error),
    #[error("cannot save the file server's state: {0}")]
    Save(io::Error),
    #[error("cannot read the file server's state: {0}")]
    ReadState(io::Error),
    #[error("the file server's state is truncated")]
    Truncated,
    #[error("the file server's state is damaged: {0}")]
    Damaged(&'static str),
    #[error("the file server's state has the newer format {0}; this runtier reads up to {VERSION}")]
    NewerState(u32),
    /// The path is within the share, here and in the next three.
    #[error("{0} was open at the checkpoint, and is now missing or another kind of file")]
    Missing(String),
    #[error("{0} was open at the checkpoint, and cannot be opened again: {1}")]
    Reopen(String, io::Error),
    #[error("{0} was open at the checkpoint, and its contents have changed since")]
    Changed(String),
    #[error(
        "{0} was locked or mapped for writing at the checkpoint, and cannot be locked again: {1}"
    )]
    Relock(String, io::Error),
    #[error("cannot bring back a file that was removed but still open: {0}")]
    Unnamed(io::Error),
}

impl Error {
    pub(crate) const BAD_NAME: Self = Self::Damaged("a name is not that of a directory entry");
    pub(crate) const NOT_ADRIFT: Self = Self::Damaged("an inode is unknown or is given two files");
    pub(crate) const OUT_OF_ORDER: Self = Self::Damaged("its records are out of order");
}
