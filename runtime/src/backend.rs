//! What a tier must provide. The lifecycle around it, with its states, locks, cgroup and
//! poststart and poststop hooks, is the same for all.

use std::os::fd::{AsFd, BorrowedFd};
use std::path::{Path, PathBuf};

use oci_spec::runtime::{LinuxResources, Process};
use runtier_container::cgroup::Placement;
use runtier_container::{Io, Launched, ProcessHandle};

use crate::admission::Terms;
use crate::{Config, Container, Result, Status, Tier, namespaces, vm};

#[derive(Debug, Default)]
pub struct CreateOptions {
    pub io: Io,
    pub placement: Placement,
    pub no_pivot: bool,
    pub no_new_keyring: bool,
    /// Gives the container a `NOTIFY_SOCKET`, which the caller serves at [`Container::notify_socket`].
    pub notify: bool,
    /// The file that the logger writes to. A supervisor keeps it open; without it, it logs nothing.
    pub log: Option<BorrowedFd<'static>>,
    /// A checkpoint's folder. Its processes take the place of the spec's, and `start` lets them go on.
    pub restore: Option<PathBuf>,
}

#[derive(Debug)]
pub struct ExecOptions {
    pub process: Process,
    pub io: Io,
    /// Each is `PATH` or `CONTROLLERS:PATH`, below the container's cgroup.
    pub sub_cgroups: Vec<String>,
    pub ignore_paused: bool,
}

/// Polls readable when the workload may have suffered an OOM kill.
pub trait OomEvents: AsFd {
    /// Whether it has, since the last call.
    fn take(&mut self) -> bool;
}

/// `process` is always the container's recorded process, known to be alive a moment ago.
pub(crate) trait Backend {
    /// The container's folder and its cgroup exist, the latter empty and without limits. Calls
    /// [`Container::record_process`] as soon as there is a pid, then [`Terms::seal_network`], and
    /// returns once the workload waits for `start`. After a failure the caller kills what is in the cgroup and removes both.
    fn create(
        &self,
        container: &mut Container,
        terms: &Terms,
        options: CreateOptions,
        config: &Config,
    ) -> Result<Launched>;

    /// Created, running or paused.
    fn status(&self, container: &Container) -> Result<Status>;

    /// Returns once the program has been executed.
    fn start(&self, container: &Container) -> Result<()>;

    /// `process` is absent once the container has stopped, though others of its processes may remain.
    fn signal(
        &self,
        container: &Container,
        process: Option<&ProcessHandle>,
        signal: i32,
        all: bool,
    ) -> Result<()>;

    /// The child that it returns takes the signals for the new process and exits with its status.
    fn exec(
        &self,
        container: &Container,
        process: &ProcessHandle,
        options: ExecOptions,
    ) -> Result<Launched>;

    fn pause(&self, container: &Container) -> Result<()>;

    fn resume(&self, container: &Container) -> Result<()>;

    /// Sets the limits that `change` names.
    fn update(&self, container: &Container, change: &LinuxResources) -> Result<()>;

    /// The workload's statistics, as `events` prints them.
    fn stats(&self, container: &Container) -> Result<serde_json::Value>;

    fn watch_oom(&self, container: &Container) -> Result<Box<dyn OomEvents>>;

    /// The container is running or paused. Unless it is left so, its process then exits.
    fn checkpoint(&self, container: &Container, image: &Path, leave_running: bool) -> Result<()>;

    /// Undoes what was done outside the folder and the cgroup, once every process has gone.
    fn clean_up(&self, _container: &Container) -> Result<()> {
        Ok(())
    }
}

impl Tier {
    pub(crate) fn backend(self) -> &'static dyn Backend {
        match self {
            Self::Plain | Self::Hardened => &namespaces::Namespaces,
            Self::Vm => &vm::Vm,
        }
    }
}
