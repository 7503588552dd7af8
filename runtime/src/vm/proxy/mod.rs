//! A host process that stands for one in the guest: it holds the stdio, takes the signals, and
//! exits with the status. The supervisor is one, and so is the stand-in of each exec.

mod stdio;

use std::os::fd::{AsFd, BorrowedFd};
use std::thread::{self, JoinHandle};

use nix::sys::signal::SigSet;
use runtier_container::cgroup::{Entrance, OomEcho};
use runtier_container::channel::Channel;
use runtier_container::{Child, Context, sys};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

pub use stdio::{Outputs, Prompt, Stdio};

use super::error::{Error, Result};

/// The status of a process that has lost its guest.
pub const FAILURE: i32 = 255;

#[derive(Debug, Serialize, Deserialize)]
enum Progress {
    /// It is in its namespaces, and waits for the limits and the runtime's hooks.
    Entered,
    Ready(Vec<String>),
    Failed(String),
}

/// The runtime's end. Dropping it kills the process.
pub struct Proxy {
    child: Child,
    channel: Channel,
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
        Ok(Self { child, channel })
    }

    pub fn pid(&self) -> Pid {
        self.child.pid()
    }

    /// Waits until the guest has the process. `entered` runs when [`Creator::run_hooks`] asks.
    pub fn until_ready(
        self,
        entered: impl Fn() -> runtier_container::Result<()>,
    ) -> crate::Result<Child> {
        let reason = loop {
            match self.channel.receive()?.map(|(progress, _)| progress) {
                Some(Progress::Entered) => {
                    entered().map_err(crate::Error::Launch)?;
                    self.channel.send(&())?;
                }
                Some(Progress::Ready(warnings)) => {
                    warnings.iter().for_each(|text| log::warn!("{text}"));
                    return Ok(self.child);
                }
                Some(Progress::Failed(reason)) => break reason,
                None => {
                    let status = self.child.wait()?.status();
                    break format!("its process on the host ended with status {status}");
                }
            }
        };
        let error = runtier_container::Error::Reported(reason);
        Err(crate::Error::Launch(error))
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

    pub fn run_hooks(&self) -> Result<()> {
        self.0.send(&Progress::Entered)?;
        Ok(self.0.wait()?)
    }

    pub fn ready(&self, warnings: Vec<String>) -> Result<()> {
        Ok(self.0.send(&Progress::Ready(warnings))?)
    }
}

/// Engines that use the command line learn of an OOM kill only from the host's cgroup.
pub fn echo_oom(echo: Option<&OomEcho>) {
    if let Some(Err(error)) = echo.map(OomEcho::count_one) {
        log::warn!("show an OOM kill in the host's cgroup: {error}");
    }
}

pub fn spawn_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let builder = thread::Builder::new().stack_size(256 << 10);
    Ok(builder.spawn(work).action("start a thread")?)
}
