//! How a tier does each step. The lifecycle around it, with its states, locks, cgroup and
//! poststart and poststop hooks, is the same for all.

mod footprint;
pub mod guest;
pub mod gvisor;
mod host_process;
pub mod namespaces;
mod proxy;
pub mod vm;

use std::cell::Cell;
use std::os::fd::AsFd;

use oci_spec::runtime::LinuxResources;
use runtier_container::cgroup::{OomWatch, Stats};
use runtier_container::{Confinement, Launched, ProcessHandle};
use rustix::process::Pid;

use crate::admission::Admitted;
use crate::egress::Sealed;
use crate::model::{
    CheckpointOptions, Config, CreateOptions, ExecOptions, Problem, Result, Status,
};
use crate::state::Container;
use crate::wasm::Compilation;

/// Polls readable when the workload may have suffered an OOM kill.
pub trait OomEvents: AsFd {
    /// Whether it has, since the last call.
    fn take(&mut self) -> bool;
}

impl OomEvents for OomWatch {
    fn take(&mut self) -> bool {
        OomWatch::take(self)
    }
}

/// What a new container is made from. Its folder and its cgroup exist, the latter empty and without limits.
#[derive(Clone, Copy)]
pub struct Creation<'a> {
    /// As it is before it has a process.
    pub container: &'a Container,
    pub admitted: &'a Admitted,
    pub confinement: &'a Confinement,
    pub config: &'a Config,
    /// A back end runs it once the cgroup has its limits, and before anything reads the module's code.
    pub compilation: &'a Cell<Option<Compilation>>,
}

type Rest<'a> = Box<dyn FnOnce(&Container) -> Result<Launched> + 'a>;

/// A process in the container's network namespace. No hook has run, nor anything of the workload.
/// Dropping it kills it.
pub struct Spawned<'a> {
    pub pid: Pid,
    rest: Rest<'a>,
}

impl<'a> Spawned<'a> {
    fn new(pid: Pid, rest: impl FnOnce(&Container) -> Result<Launched> + 'a) -> Self {
        let rest = Box::new(rest);
        Self { pid, rest }
    }

    /// Adds a last step.
    fn and_then(self, step: impl FnOnce(&Container) -> Result<()> + 'a) -> Self {
        let rest = self.rest;
        Self::new(self.pid, move |container| {
            let launched = rest(container)?;
            step(container).map(|()| launched)
        })
    }

    /// Builds the rest, and returns once the workload waits for `start`.
    pub fn release(self, _: &Sealed<'_>, container: &Container) -> Result<Launched> {
        (self.rest)(container)
    }
}

/// `process` is always the container's recorded process, known to be alive a moment ago.
pub trait Backend {
    /// What keeps it from running on this host, beyond what every tier needs.
    fn problems(&self, config: &Config) -> Vec<Problem>;

    /// What shows only when it is really tried, which takes too long to do for each container.
    fn try_out(&self, _: &Config) -> Option<Problem> {
        None
    }

    /// After a failure, here or later, the caller kills what is in the cgroup and removes it.
    fn spawn<'a>(&'a self, creation: Creation<'a>, options: CreateOptions) -> Result<Spawned<'a>>;

    /// Created, running or paused.
    fn status(&self, container: &Container) -> Status;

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
    fn stats(&self, container: &Container) -> Result<Stats>;

    fn watch_oom(&self, container: &Container) -> Result<Box<dyn OomEvents>>;

    /// The container is running or paused. Unless it is left so, its process then exits.
    fn checkpoint(&self, container: &Container, options: &CheckpointOptions) -> Result<()>;

    /// Undoes what was done outside the folder and the cgroup, once every process has gone.
    fn clean_up(&self, container: &Container) -> Result<()>;
}
