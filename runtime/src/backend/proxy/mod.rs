//! A proxy process stands on the host for one that runs on another kernel: it holds the stdio, takes the signals, and
//! exits with the status. A guest's supervisor is one.

mod stdio;

use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::signal::SigSet;
use oci_spec::runtime::LinuxNamespaceType as Kind;
use runtier_container::cgroup::{Entrance, OomEcho};
use runtier_container::channel::Channel;
use runtier_container::hooks::Subject;
use runtier_container::namespaces::Namespace;
use runtier_container::spec::{SpecExt, Stage};
use runtier_container::{Child, Context, ExecFifoReader, sys};
use runtier_protocol::WindowSize;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{Pid, getpid};
use serde::{Deserialize, Serialize};

pub use stdio::{Outputs, Prompt, Stdio, write_line};

use super::footprint::{release_free_heap, spawn_thread};
use crate::model;
use crate::model::guest_error::{Error, Result};

/// The status of a process that has lost its guest.
pub const FAILURE: i32 = 255;

/// Where the new process waits for the runtime.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Milestone {
    /// It is in its namespaces, and waits for the limits and the runtime's hooks.
    Entered,
    /// A member's sources are mounted, and no guest has seen them.
    Mounted,
    /// The guest has not come up, and the reason follows.
    NoGuest,
}

#[derive(Debug, Serialize, Deserialize)]
enum Progress {
    At(Milestone),
    Ready(Vec<String>),
    Failed(String),
}

/// The runtime's end. Dropping it kills the process.
pub struct Proxy {
    child: Child,
    channel: Channel,
    /// At a milestone, for our word to go on.
    is_waiting: bool,
}

/// The new process's end.
pub struct Creator(Channel);

impl Proxy {
    /// Runs `life` in a child inside the cgroup. Unless it keeps the log's descriptor, it `logs` nothing.
    pub fn fork(
        entrance: &Entrance<'_>,
        logs: bool,
        life: impl FnOnce(&Creator) -> Result<i32>,
    ) -> Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        let child = entrance.fork(|admitted| {
            if !logs {
                log::set_max_level(log::LevelFilter::Off);
            }
            let creator = Creator(theirs);
            let outcome = admitted.map_err(Error::from).and_then(|()| life(&creator));
            outcome.unwrap_or_else(|error| {
                let _ = creator.0.send(&Progress::Failed(error.to_string()));
                1
            })
        })?;
        Ok(Self {
            child,
            channel,
            is_waiting: false,
        })
    }

    pub fn pid(&self) -> Pid {
        self.child.pid()
    }

    /// Waits for [`Milestone::Entered`], and leaves the process there.
    pub fn until_entered(mut self) -> model::Result<Self> {
        match self.next()? {
            Some(Progress::At(Milestone::Entered)) => Ok(self),
            other => Err(self.failure(other)),
        }
    }

    /// Waits until the guest has the process. `reached` runs at each milestone on the way.
    pub fn until_ready(
        mut self,
        mut reached: impl FnMut(Milestone) -> model::Result<()>,
    ) -> model::Result<Child> {
        loop {
            match self.next()? {
                Some(Progress::At(milestone)) => reached(milestone)?,
                Some(Progress::Ready(warnings)) => {
                    warnings.iter().for_each(|text| log::warn!("{text}"));
                    return Ok(self.child);
                }
                other => return Err(self.failure(other)),
            }
        }
    }

    fn next(&mut self) -> Result<Option<Progress>> {
        if self.is_waiting {
            self.channel.send(&())?;
        }
        let progress = self.channel.receive()?.map(|(progress, _)| progress);
        self.is_waiting = matches!(progress, Some(Progress::At(_)));
        Ok(progress)
    }

    fn failure(self, last: Option<Progress>) -> model::Error {
        let reason = match last {
            Some(Progress::Failed(reason)) => reason,
            Some(other) => format!("its process on the host sent {other:?} out of turn"),
            None => match self.child.wait() {
                Ok(exit) => format!(
                    "its process on the host ended with status {}",
                    exit.status()
                ),
                Err(error) => return error.into(),
            },
        };
        model::Error::Launch(runtier_container::Error::Reported(reason))
    }
}

impl Creator {
    /// Parts from the runtime's signal handling, session and descriptors, its locks among them.
    ///
    /// # Safety
    /// The owners of all other descriptors must never be used or dropped.
    pub unsafe fn part<'a>(
        &'a self,
        stdio: &'a Stdio,
        mut keep: Vec<BorrowedFd<'a>>,
    ) -> Result<()> {
        // Every later thread inherits the mask, which leaves all signals to be forwarded.
        SigSet::all().thread_block().action("block signals")?;
        keep.extend(stdio.descriptors().chain([self.0.as_fd()]));
        // SAFETY: the caller vouches for the owners.
        unsafe { sys::close_from(3, &keep) }.action("close descriptors")?;
        stdio.take_over()
    }

    /// Engines and their hooks find the container's namespaces through this process's pid. It makes
    /// those that it is not given.
    pub fn enter(&self, subject: Subject<'_>, given: &[Namespace]) -> Result<()> {
        runtier_container::set_oom_score(subject.spec.first_process()?)?;
        given.iter().try_for_each(Namespace::join)?;
        let kinds = [Kind::Mount, Kind::Network, Kind::Ipc, Kind::Uts].into_iter();
        let new = kinds.filter(|kind| given.iter().all(|one| one.kind != *kind));
        sys::unshare(new.fold(0, |flags, kind| flags | kind as u32))
            .action("create the container's namespaces on the host")?;
        let downstream = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
        mount_change("/", downstream).action("keep mounts from the host")?;
        self.stop_at(Milestone::Entered)?;
        Ok(subject.run_hooks(Stage::CreateContainer, Some(getpid()))?)
    }

    pub fn stop_at(&self, milestone: Milestone) -> Result<()> {
        self.0.send(&Progress::At(milestone))?;
        Ok(self.0.wait()?)
    }

    pub fn ready(&self, warnings: Vec<String>) -> Result<()> {
        self.0.send(&Progress::Ready(warnings))?;
        release_free_heap();
        Ok(())
    }
}

pub fn run_runtime_hooks(subject: Subject<'_>, pid: Pid) -> model::Result<()> {
    let run = |stage| subject.run_hooks(stage, Some(pid));
    (run(Stage::Prestart).and_then(|()| run(Stage::CreateRuntime))).map_err(model::Error::Launch)
}

/// Calls `start` when the exec FIFO opens. It gets the terminal's size, since the signal for a resize
/// just before may still be on its way.
pub fn await_start(
    exec_fifo: ExecFifoReader,
    stdio: &Stdio,
    start: impl FnOnce(Option<WindowSize>) -> Result<()> + Send + 'static,
) -> Result<()> {
    let window = stdio.window()?;
    let hold = move || {
        let opened = exec_fifo.wait().map_err(Error::from);
        if let Err(error) = opened.and_then(|()| start(window.and_then(|window| window.size()))) {
            exec_fifo.report(&runtier_container::Error::Reported(error.to_string()));
        }
    };
    spawn_thread(hold).map(drop)
}

/// Engines that use the command line learn of an OOM kill only from the host's cgroup.
pub fn echo_oom(echo: Option<&OomEcho>) {
    if let Some(Err(error)) = echo.map(OomEcho::count_one) {
        log::warn!("show an OOM kill in the host's cgroup: {error}");
    }
}
