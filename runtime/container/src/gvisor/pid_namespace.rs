//! A pid namespace. Only the process that made it can add to it, so that one stays. It forks
//! on request, and reports the exits.
//! It is no thread of the agent, since gVisor refuses the namespace to a process with threads.

use std::collections::HashMap;
use std::fs::File;
use std::io::{PipeReader, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, fork};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::{retry_on_intr, write};
use rustix::process::{Pid, WaitOptions, wait};

use crate::channel::Channel;
use crate::pid::reap;
use crate::{Context, Error, Exit, Result, sys};

/// What a new process does with its job and its descriptors.
pub type Life = fn(File, Vec<OwnedFd>) -> i32;

pub struct PidNamespace {
    maker: Pid,
    channel: Channel,
}

impl PidNamespace {
    pub fn create(life: Life) -> Result<Self> {
        let (channel, theirs) = Channel::pair()?;
        // SAFETY: the C library's fork leaves its allocator usable, and the child takes no other
        // lock that a thread of the agent may hold.
        match unsafe { fork() }.action("fork")? {
            ForkResult::Child => {
                if let Err(error) = serve(&theirs, life) {
                    eprintln!("{error}");
                }
                sys::exit(0)
            }
            ForkResult::Parent { child } => Ok(Self {
                maker: Pid::from_raw(child.as_raw()).expect("it is positive"),
                channel,
            }),
        }
    }

    /// Returns its pid, and a pipe that gets its status as a byte. The first is the namespace's process 1.
    pub fn fork(&self, job: &[u8], descriptors: &[BorrowedFd<'_>]) -> Result<(i32, PipeReader)> {
        let write = || {
            let mut file = File::from(memfd_create("job", MemfdFlags::CLOEXEC)?);
            file.write_all(job)
                .and_then(|()| file.rewind())
                .map(|()| file)
        };
        let job = write().action("write the new process's job")?;
        let (status, for_maker) = std::io::pipe().action("create a pipe")?;
        for descriptor in descriptors.iter().chain([&for_maker.as_fd()]) {
            self.channel.send_with(&false, *descriptor)?;
        }
        self.channel.send_with(&true, job.as_fd())?;
        let answer = self.channel.receive::<Result<i32, String>>()?;
        let lost = || Err("the container's pid namespace is out of reach".into());
        let pid = answer.map_or_else(lost, |(answer, _)| answer);
        Ok((pid.map_err(Error::Reported)?, status))
    }
}

impl Drop for PidNamespace {
    fn drop(&mut self) {
        let _ = sys::kill(self.maker.as_raw_pid(), libc::SIGKILL).and_then(|()| reap(self.maker));
    }
}

fn serve(agent: &Channel, life: Life) -> Result<()> {
    log::set_max_level(log::LevelFilter::Off);
    // SAFETY: this forked child never returns to the owners of the others.
    unsafe { sys::close_from(3, &[agent.as_fd()]) }.action("close descriptors")?;
    // The container's processes must not reach the agent through one that is being set up.
    crate::launch::hide_from_ptrace()?;
    sys::unshare(libc::CLONE_NEWPID.cast_unsigned()).action("create a pid namespace")?;
    let child_exited = SigSet::from(Signal::SIGCHLD);
    let exits = (child_exited.thread_block())
        .and_then(|()| SignalFd::with_flags(&child_exited, SfdFlags::SFD_NONBLOCK))
        .action("watch for exits")?;
    let (mut descriptors, mut children) = (Vec::new(), HashMap::new());
    loop {
        let mut waits =
            [agent.as_fd(), exits.as_fd()].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        retry_on_intr(|| poll(&mut waits, None)).action("wait for the agent")?;
        if !waits[1].revents().is_empty() {
            let _ = exits.read_signal();
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                let status = u8::try_from(Exit::from(status).status()).unwrap_or(u8::MAX);
                let _ = children.remove(&pid).map(|pipe| write(pipe, &[status]));
            }
        }
        if waits[0].revents().is_empty() {
            continue;
        }
        let Some((is_job, Some(descriptor))) = agent.receive::<bool>()? else {
            return Ok(());
        };
        if !is_job {
            descriptors.push(descriptor);
            continue;
        }
        let status = descriptors.pop().expect("the agent sends it");
        let forked = match sys::fork(0).action("create the container's process") {
            Ok(Some(pid)) => {
                children.insert(pid, status);
                Ok(pid.as_raw_pid())
            }
            Ok(None) => sys::exit(life(descriptor.into(), descriptors)),
            Err(error) => Err(error.to_string()),
        };
        descriptors.clear();
        agent.send(&forked)?;
    }
}
