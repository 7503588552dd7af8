//! The caller's side of a launch: it forks the intermediate process and answers both children.

use std::convert::Infallible;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use oci_spec::runtime::{ContainerState, Process};
use rustix::process::{Pid, PidfdGetfdFlags, pidfd_getfd};

use super::intermediate::Destination;
use super::{Io, Launched, Report};
use crate::cgroup::Entrance;
use crate::channel::Channel;
use crate::hooks::Subject;
use crate::{Child, Context, Error, Exit, Result, namespaces, rootfs, seccomp, sys};

pub struct Launch<'s, 'a> {
    pub subject: Subject<'s>,
    pub process: &'a Process,
    pub io: &'a Io,
    pub entrance: Entrance<'a>,
    pub destination: Destination<'a>,
    /// What the workload needs besides its channel and its standard descriptors.
    pub keep: Vec<BorrowedFd<'a>>,
}

/// A workload that is setting itself up.
pub struct Starting<'a> {
    pub child: Child,
    channel: Channel,
    subject: Subject<'a>,
    /// The container's first process, when this one is an exec.
    pub first_pid: Option<Pid>,
}

impl<'s> Launch<'s, '_> {
    /// `on_host` runs in the intermediate process before it leaves the host's namespaces, and `workload` in the workload.
    pub fn fork(
        self,
        on_host: impl FnOnce() -> Result<()>,
        workload: impl FnOnce(&Channel) -> Result<Infallible>,
    ) -> Result<Starting<'s>> {
        let (from_intermediate, intermediate_end) = Channel::pair()?;
        let (from_workload, workload_end) = Channel::pair()?;
        let intermediate = self.entrance.fork(|admitted| {
            let entered = admitted
                .and_then(|()| self.intermediate(on_host, &intermediate_end, &workload_end));
            if let Err(error) = entered {
                let _ = intermediate_end.send(&Report::Failed(error.to_string()));
                return 1;
            }
            let Err(error) = self
                .close_others(&[workload_end.as_fd()])
                .and_then(|()| workload(&workload_end));
            let _ = workload_end.send(&Report::Failed(error.to_string()));
            1
        })?;
        drop((intermediate_end, workload_end));
        let pid = loop {
            match from_intermediate.receive()? {
                Some((Report::Unshared, _)) => {
                    namespaces::configure(intermediate.pid(), self.subject.spec)?;
                    from_intermediate.send(&())?;
                }
                Some((Report::Forked(pid), _)) if pid > 0 => {
                    break Pid::from_raw(pid).expect("it is positive");
                }
                other => return Err(failure(other, intermediate)),
            }
        };
        let child = Child::adopt(pid)?;
        // Until it is reaped, the intermediate process counts against the pids limit.
        intermediate.wait()?;
        log::debug!("forked process {pid} into the container's namespaces");
        Ok(Starting {
            child,
            channel: from_workload,
            subject: self.subject,
            first_pid: None,
        })
    }

    fn intermediate(
        &self,
        on_host: impl FnOnce() -> Result<()>,
        parent: &Channel,
        workload_end: &Channel,
    ) -> Result<()> {
        // The log's descriptor is about to be closed; warnings travel as reports.
        log::set_max_level(log::LevelFilter::Off);
        let channels = [parent.as_fd(), workload_end.as_fd()];
        // This closes the caller's ends too, so that its death is noticed, and any lock that it holds.
        self.close_others(
            &self
                .destination
                .descriptors()
                .chain(channels)
                .collect::<Vec<_>>(),
        )?;
        on_host()?;
        let flags = self.destination.enter(self.process, parent)?;
        Destination::fork_workload(flags, parent)
    }

    /// No stray descriptor may lead the container to the host's files (CVE-2024-21626).
    fn close_others(&self, also: &[BorrowedFd<'_>]) -> Result<()> {
        let keep: Vec<_> = also
            .iter()
            .chain(&self.keep)
            .copied()
            .chain(self.io.descriptors())
            .collect();
        // SAFETY: this runs in a forked child that never returns to the owners of the others.
        unsafe { sys::close_from(self.io.preserved.saturating_add(3), &keep) }
            .action("close descriptors")
    }
}

impl Starting<'_> {
    /// Answers the workload until it is ready. `mounted` runs once its mounts are made.
    pub fn serve(self, mut mounted: impl FnMut(Pid) -> Result<()>) -> Result<(Launched, Channel)> {
        let (pid, channel) = (self.child.pid(), &self.channel);
        let mut terminal = None;
        loop {
            match channel.receive()? {
                Some((Report::OpenSource(index), _)) => {
                    let source = rootfs::open_source_for(pid, self.subject.spec, index)?;
                    channel.send_with(&(), source.as_fd())?;
                }
                Some((Report::Mounted, _)) => {
                    mounted(pid)?;
                    channel.send(&())?;
                }
                Some((Report::Listener(number), _)) => {
                    self.hand_over_listener(number)?;
                    channel.send(&())?;
                }
                Some((Report::Terminal, master)) => terminal = master,
                Some((Report::Warning(text), _)) => log::warn!("{text}"),
                Some((Report::Ready, _)) => break,
                other => return Err(failure(other, self.child)),
            }
        }
        let child = self.child;
        Ok((Launched { child, terminal }, self.channel))
    }

    /// The descriptor is taken, not sent: the filter may hold `sendmsg` until the agent answers.
    fn hand_over_listener(&self, number: i32) -> Result<()> {
        let listener = pidfd_getfd(self.child.handle(), number, PidfdGetfdFlags::empty())
            .action("take the seccomp listener")?;
        let state = match self.first_pid {
            Some(first) => self.subject.state(ContainerState::Running, Some(first)),
            None => self
                .subject
                .state(ContainerState::Creating, Some(self.child.pid())),
        };
        seccomp::send_to_agent(self.subject.spec, &listener, self.child.pid(), &state)
    }
}

fn failure(last: Option<(Report, Option<OwnedFd>)>, child: Child) -> Error {
    Error::Reported(match last {
        Some((Report::Failed(reason), _)) => reason,
        Some((report, _)) => format!("the container's process sent {report:?} out of turn"),
        None => match child.wait() {
            Ok(Exit::Signal(libc::SIGKILL)) => {
                "the container's process was killed while it was set up (is its memory limit too low?)".into()
            }
            Ok(exit) => format!("the container's process ended with status {} while it was set up", exit.status()),
            Err(error) => error.to_string(),
        },
    })
}
