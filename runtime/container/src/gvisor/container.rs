//! Starting, freezing and signalling a container's processes.

use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use oci_spec::runtime::{self, LinuxNamespaceType as Kind};

use super::cgroup::Cgroups;
use super::held_files::HeldFiles;
use super::pid_namespace::{Memory, PidNamespace};
use super::process::{Process, send};
use super::setup::{JOINED, Job, Plan};
use crate::channel::Channel;
use crate::hooks::Subject;
use crate::launch::inherit;
use crate::pid::stat_word;
use crate::process::Report;
use crate::spec::SpecExt;
use crate::{Confinement, Error, Io, Result};

/// Fields of /proc/PID/stat.
const STATE: usize = 3;
const PARENT: usize = 4;

pub struct Container {
    plan: Arc<Plan>,
    pids: Rc<PidNamespace>,
    first: i32,
    /// To the first process, until it has been started.
    waiting: Option<Channel>,
    /// The processes that have been stopped to freeze it, parents first.
    frozen: Option<Vec<i32>>,
    /// As of the last checkpoint.
    held: HeldFiles,
}

impl Container {
    /// Builds it, and leaves its first process waiting. `name` is its cgroups', and `holder` gives
    /// the container whose namespace of a kind it shares.
    pub fn create<'a>(
        name: String,
        subject: Subject<'_>,
        confinement: Confinement,
        holder: impl Fn(Kind) -> Option<&'a Self>,
        io: Io,
    ) -> Result<(Self, Process)> {
        let pids = match holder(Kind::Pid) {
            Some(holder) => holder.pids.clone(),
            None => PidNamespace::create()?.into(),
        };
        let mut container = Self {
            plan: Arc::new(Plan {
                id: subject.id.to_owned(),
                bundle: subject.bundle.to_owned(),
                spec: subject.spec.clone(),
                confinement,
                cgroups: Cgroups::create(name)?,
            }),
            pids,
            first: 0,
            waiting: None,
            frozen: None,
            held: HeldFiles::default(),
        };
        (subject.spec.resources()).map_or(Ok(()), |it| container.cgroups().set_limits(it))?;
        let joins = JOINED.map(|kind| Some((kind, holder(kind)?.first)));
        let (first, channel) = container.launch(None, joins.into_iter().flatten().collect(), io)?;
        (container.first, container.waiting) = (first.pid, Some(channel));
        Ok((container, first))
    }

    pub fn id(&self) -> &str {
        &self.plan.id
    }

    pub fn cgroups(&self) -> &Cgroups {
        &self.plan.cgroups
    }

    pub fn is_frozen(&self) -> bool {
        self.frozen.is_some()
    }

    /// Returns once the program has been executed.
    pub fn start(&mut self) -> Result<()> {
        let channel = self.waiting.take().ok_or(Error::NobodyWaiting)?;
        channel.send(&()).map_err(|_| Error::NobodyWaiting)?;
        match channel.receive()? {
            Some((Report::Failed(reason), _)) => Err(Error::Reported(reason)),
            _ => Ok(()),
        }
    }

    /// Returns once the program has been executed.
    pub fn exec(&self, process: &runtime::Process, io: Io) -> Result<Process> {
        let process = inherit(process, self.plan.spec.first_process()?);
        let joins = JOINED.map(|kind| (kind, self.first));
        Ok(self.launch(Some(process), joins.into(), io)?.0)
    }

    /// Answers the new process until it is ready.
    fn launch(
        &self,
        exec: Option<runtime::Process>,
        joins: Vec<(Kind, i32)>,
        io: Io,
    ) -> Result<(Process, Channel)> {
        // The first process waits to be started.
        let memory = exec.as_ref().map_or(Memory::Copied, |_| Memory::Shared);
        let plan = self.plan.clone();
        let job = Job { plan, exec, joins };
        let (channel, theirs) = Channel::pair()?;
        let life = Box::new(move || job.live(&theirs, &io));
        let mut child = Process::fork(&self.pids, memory, life)?;
        let reason = loop {
            match channel.receive()? {
                Some((Report::Terminal, master)) => child.terminal = master,
                Some((Report::Warning(text), _)) => log::warn!("{text}"),
                Some((Report::Ready, _)) => return Ok((child, channel)),
                Some((Report::Failed(reason), _)) => break reason,
                _ => break "the container's process ended while it was set up".into(),
            }
        };
        child.signal(libc::SIGKILL)?;
        child.wait().and(Err(Error::Reported(reason)))
    }

    pub fn signal_all(&self, signal: i32) -> Result<()> {
        (self.cgroups().pids()?.into_iter()).try_for_each(|pid| send(pid, signal))
    }

    /// gVisor has no freezer, so the processes are stopped. A parent stops before its children and
    /// goes on after them, or a shell would take them for suspended jobs.
    pub fn freeze(&mut self) -> Result<()> {
        let frozen = self.frozen.get_or_insert_default();
        let is_stopped = |pid: i32| stat_word(pid, STATE).map_or(true, |it| "TtZ".contains(&it));
        loop {
            let mut running = self.plan.cgroups.pids()?;
            running.retain(|pid| !frozen.contains(pid) && !is_stopped(*pid));
            if running.is_empty() {
                return Ok(());
            }
            running.sort_by_cached_key(|pid| ancestors(*pid));
            for pid in running {
                frozen.push(pid);
                send(pid, libc::SIGSTOP)?;
                // One that waits for a child of `vfork` cannot stop until that runs.
                for _ in (0..100).take_while(|_| !is_stopped(pid)) {
                    std::thread::sleep(std::time::Duration::from_millis(1));
                }
            }
        }
    }

    /// It must be frozen.
    pub fn prepare_to_be_saved(&mut self) -> Result<()> {
        self.held = HeldFiles::of(&self.cgroups().pids()?, &self.root(), &self.plan.spec);
        Ok(())
    }

    /// Lets a copy go on.
    pub fn thaw_after_restore(&mut self) -> Result<()> {
        self.held.check(&self.root()).and_then(|()| self.thaw())
    }

    fn root(&self) -> PathBuf {
        format!("/proc/{}/root", self.first).into()
    }

    pub fn thaw(&mut self) -> Result<()> {
        let frozen = self.frozen.take().unwrap_or_default();
        (frozen.into_iter().rev()).try_for_each(|pid| send(pid, libc::SIGCONT))
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // In a shared pid namespace, the others do not end with the first process.
        let _ = self.signal_all(libc::SIGKILL);
        self.cgroups().remove();
    }
}

fn ancestors(pid: i32) -> usize {
    let parent = |pid: &i32| stat_word(*pid, PARENT).ok()?.parse().ok();
    std::iter::successors(Some(pid), parent).count()
}
