//! Starting a process in a container.
//!
//! The caller forks an *usher*, which enters the cgroup and the existing namespaces, and forks the
//! *workload* as the caller's own child. Two steps are needed because a process cannot change its
//! own pid namespace. Both ask the caller for what takes the host's privileges.

mod exec;
mod init;
mod parent;
mod usher;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use oci_spec::runtime::Spec;
use serde::{Deserialize, Serialize};

pub use exec::{Exec, exec};
pub use init::{Create, create};

use crate::seccomp::Filter;
use crate::spec::SpecExt;
use crate::{Child, Result};

/// The descriptors that a process starts with.
#[derive(Debug, Default)]
pub struct Io {
    /// Standard input, output and error; the caller's own if absent. A terminal replaces them.
    pub stdio: Option<[OwnedFd; 3]>,
    /// How many of the caller's descriptors after the standard three are passed on.
    pub preserved: u32,
}

impl Io {
    fn descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.stdio.iter().flatten().map(AsFd::as_fd)
    }
}

/// What binds every process of a container alike, whatever its own settings say.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confinement {
    /// Loaded in this order.
    pub filters: Vec<Filter>,
    /// A tier's own BPF program, or nothing. It goes in before `filters`, which may forbid loading it.
    #[serde(default)]
    pub base_filter: Vec<u64>,
    /// Landlock: no signals to, and no abstract sockets of, any but the process and its descendants.
    #[serde(default)]
    pub scope_signals: bool,
    #[serde(default)]
    pub scope_abstract_sockets: bool,
}

impl Confinement {
    /// Exactly what the spec asks for.
    pub fn of(spec: &Spec) -> Result<Self> {
        let profile = spec.linux_field(oci_spec::runtime::Linux::seccomp);
        Ok(Self {
            filters: profile
                .map(Filter::compile)
                .transpose()?
                .into_iter()
                .collect(),
            ..Self::default()
        })
    }
}

/// A process that has been set up. Dropping it kills the process.
#[derive(Debug)]
pub struct Launched {
    pub child: Child,
    /// The master side, if the process asked for a terminal.
    pub terminal: Option<OwnedFd>,
}

/// What the usher and the workload tell the caller.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// The usher has made a user or time namespace, and waits for its maps and offsets.
    Unshared,
    /// The usher has forked the workload, which has this pid.
    Forked(i32),
    /// Asks for the source of the mount with this index, as a detached mount.
    OpenSource(usize),
    /// The mounts are made. Waits for the limits and the runtime's hooks.
    Mounted,
    /// Carries the master side of the terminal.
    Terminal,
    /// The seccomp listener has this number. Waits until the agent has it.
    Listener(i32),
    Warning(String),
    Ready,
    Failed(String),
}
