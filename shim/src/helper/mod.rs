//! Work that the server cannot do itself, and gives to a short-lived copy of the program.
//!
//! A container's processes are forks, so their parent needs one thread and a sealed executable.
//! Hooks are children too, and the server's reaper would take their status.

mod jobs;

use std::fs::File;
use std::io::{Seek, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use oci_spec::runtime::Process;
use runtier_container::channel::Channel;
use runtier_runtime::{CheckpointOptions, Tier};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

pub use jobs::assist;

use crate::options::Options;
use crate::reaper::{self, Child};
use crate::rootfs::Mount;

/// The container that a job is about.
#[derive(Clone, Serialize, Deserialize)]
pub struct Subject {
    pub id: String,
    pub bundle: PathBuf,
    pub state_root: PathBuf,
    pub options: Options,
    pub rootfs: Vec<Mount>,
}

#[derive(Serialize, Deserialize)]
pub enum Job {
    Create(Creation),
    Exec(Box<Process>),
    Start,
    Checkpoint(Box<CheckpointOptions>),
    Delete,
}

#[derive(Serialize, Deserialize)]
pub struct Creation {
    pub floor: Tier,
    pub terminal: bool,
    /// A checkpoint to carry on from.
    pub restore: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
enum Report {
    /// Carries the master side.
    Terminal,
    /// Carries a pidfd. The helper stays the parent until it has an answer.
    Launched(i32),
    Done,
    Failed(String),
}

pub struct Launched {
    pub child: Child,
    pub terminal: Option<OwnedFd>,
}

/// The file that is running, even if an upgrade has replaced it, under the name that `ps` shows.
pub fn this_program() -> Command {
    let mut command = Command::new("/proc/self/exe");
    command.arg0(std::env::args_os().next().unwrap_or_default());
    command
}

/// Moves the descriptor to where no child inherits it.
pub fn take_standard_input() -> Result<OwnedFd> {
    let taken = std::io::stdin().as_fd().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null").context("open /dev/null")?)?;
    Ok(taken)
}

impl Subject {
    /// For a job that makes a process, which gets these streams.
    pub fn launch(&self, job: &Job, stdio: [OwnedFd; 3]) -> Result<Launched> {
        self.delegate(job, stdio.into())?
            .context("the shim's helper made no process")
    }

    pub fn run(&self, job: &Job) -> Result<()> {
        self.delegate(job, Vec::new()).map(drop)
    }

    fn delegate(&self, job: &Job, stdio: Vec<OwnedFd>) -> Result<Option<Launched>> {
        // A process's environment may be larger than a message.
        let mut brief = File::from(memfd_create("job", MemfdFlags::CLOEXEC)?);
        brief.write_all(&serde_json::to_vec(&(self, job))?)?;
        brief.rewind()?;

        let (channel, theirs) = Channel::pair()?;
        for fd in [brief.into()].into_iter().chain(stdio) {
            channel.send_with(&(), fd.as_fd())?;
        }
        let mut command = this_program();
        command
            .args(["-id", &self.id])
            .args(log::log_enabled!(log::Level::Debug).then_some("-debug"))
            .arg("assist")
            .stdin(theirs.as_fd().try_clone_to_owned()?)
            .stdout(Stdio::null());
        drop(theirs);
        let helper = reaper::spawn(command).context("start the shim's helper")?;
        let outcome = follow(&channel, &helper);
        drop(channel);
        helper.wait();
        outcome
    }
}

fn follow(channel: &Channel, helper: &Child) -> Result<Option<Launched>> {
    let mut terminal = None;
    loop {
        match channel.receive()? {
            Some((Report::Terminal, master)) => terminal = master,
            Some((Report::Launched(pid), pidfd)) => {
                let (pid, pidfd) = Pid::from_raw(pid).zip(pidfd).context("receive a pidfd")?;
                let child = reaper::adopt(pid, &pidfd)?;
                channel.send(&())?;
                return Ok(Some(Launched { child, terminal }));
            }
            Some((Report::Done, _)) => return Ok(None),
            Some((Report::Failed(reason), _)) => return Err(anyhow!(reason)),
            None => bail!(
                "the shim's helper ended with status {}",
                helper.wait().status
            ),
        }
    }
}
