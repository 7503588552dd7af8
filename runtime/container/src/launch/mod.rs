//! Starting a process in a container.
//!
//! The caller forks an *intermediate process*, which enters the cgroup and the existing namespaces, and forks the
//! *workload* as the caller's own child. Two steps are needed because a process cannot change its
//! own pid namespace. Both ask the caller for what takes the host's privileges.

mod exec;
mod init;
mod intermediate;
mod parent;

use std::os::fd::OwnedFd;

pub use exec::{Exec, exec};
pub use init::{Create, Init};
pub(crate) use {exec::inherit, init::set_names, intermediate::hide_from_ptrace};

use crate::Child;
use crate::process::{Io, Report};

/// A process that has been set up. Dropping it kills the process.
#[derive(Debug)]
pub struct Launched {
    pub child: Child,
    /// The master side, if the process asked for a terminal.
    pub terminal: Option<OwnedFd>,
}
