//! The FUSE server behind virtio-fs. It runs inside the jailed VMM and shares one host
//! directory, with the mounts below it, with a guest that is assumed to be hostile.
//!
//! # What the process needs
//!
//! The guest kernel checks permissions, so the server acts as uid 0 throughout and never
//! switches user. It needs the system calls in [`SYSCALLS`] and exactly these capabilities:
//!
//! | Capability | For |
//! |---|---|
//! | `CAP_CHOWN` | `chown`, and giving each new file to its creator |
//! | `CAP_DAC_OVERRIDE` | Opening files and directories of any owner |
//! | `CAP_FOWNER` | `chmod`, `utimens`, hard links and sticky directories |
//! | `CAP_FSETID` | Keeping the set-id bits where the guest kernel would |
//! | `CAP_SETFCAP` | `setcap` |
//!
//! Raise the soft `RLIMIT_NOFILE` before [`FileServer::new`], which divides it between open
//! files and a cache of descriptors. That call also clears the umask and changes the working
//! directory, and neither may change afterwards. The host must run Linux 5.8 or later.

mod checksum;
mod error;
mod extensions;
mod handles;
mod host;
mod limits;
mod name;
mod nodes;
mod progress;
#[cfg(any(test, feature = "rig"))]
pub mod rig;
mod server;
mod share;
mod state;
mod syscalls;
#[cfg(test)]
mod tests;
mod watches;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use checksum::checksum;
pub use error::Error;
pub use host::HostFiles;
pub use server::FileServer;
pub use syscalls::{FILE_COMMANDS, SYSCALLS};

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
