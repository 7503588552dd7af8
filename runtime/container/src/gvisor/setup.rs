//! A new process, from its fork to its program.

use std::borrow::Cow;
use std::convert::Infallible;
use std::fs::File;
use std::io::BufReader;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;

use oci_spec::runtime::{LinuxNamespaceType as Kind, Process, Spec};
use rustix::process::{Pid, getpid};
use serde::{Deserialize, Serialize};

use super::cgroup::Cgroups;
use super::{rootfs, sysctl};
use crate::channel::Channel;
use crate::hooks::Subject;
use crate::launch::set_names;
use crate::namespaces::Namespace;
use crate::process::{Report, Setup, limits, terminal};
use crate::spec::{SpecExt, Stage};
use crate::{Confinement, Context, Io, Result, sys};

/// Those that each process joins by itself. The network is the whole sandbox's.
pub const JOINED: [Kind; 3] = [Kind::Ipc, Kind::Uts, Kind::Mount];

#[derive(Clone, Serialize, Deserialize)]
pub struct Plan {
    pub id: String,
    pub bundle: PathBuf,
    pub spec: Spec,
    pub confinement: Confinement,
    pub cgroups: Cgroups,
}

#[derive(Serialize, Deserialize)]
pub struct Job<'a> {
    pub plan: Cow<'a, Plan>,
    /// Absent for the container's first process.
    pub exec: Option<Process>,
    /// Each namespace to join, with a process that is in it.
    pub joins: Vec<(Kind, i32)>,
}

/// The descriptors are the channel to the agent, and then input, output and errors.
pub fn live(job: File, descriptors: Vec<OwnedFd>) -> i32 {
    let Ok([parent, stdio @ ..]) = <[OwnedFd; 4]>::try_from(descriptors) else {
        return 1;
    };
    let parent = Channel::from(parent);
    let io = Io {
        stdio: Some(stdio),
        preserved: 0,
    };
    let job = serde_json::from_reader(BufReader::new(job)).action("read the new process's job");
    let Err(error) = job.and_then(|job: Job<'_>| job.run(&parent, &io));
    let _ = parent.send(&Report::Failed(error.to_string()));
    // `io` must not be dropped, since its descriptors have been closed.
    sys::exit(1)
}

impl Job<'_> {
    fn run(&self, parent: &Channel, io: &Io) -> Result<Infallible> {
        let Plan { spec, cgroups, .. } = &*self.plan;
        let setup = Setup {
            spec,
            process: self
                .exec
                .as_ref()
                .map_or_else(|| spec.first_process(), Ok)?,
            confinement: &self.plan.confinement,
            parent,
        };
        cgroups.enter()?;
        limits::set_oom_score(setup.process)?;
        limits::raise_ceilings(setup.process)?;
        self.join_namespaces()?;
        let keep: Vec<_> = io.descriptors().chain([parent.as_fd()]).collect();
        // SAFETY: this forked child never returns to the owners of the others.
        unsafe { sys::close_from(3, &keep) }.action("close descriptors")?;
        setup.begin(io, false)?;
        if self.exec.is_none() {
            return self.plan.init(&setup);
        }
        terminal::attach_by_name(setup.process, parent)?;
        let program = setup.finish()?;
        parent.send(&Report::Ready)?;
        program.execute()
    }

    fn join_namespaces(&self) -> Result<()> {
        let open = |&(kind, pid): &(Kind, i32)| {
            Namespace::of(Pid::from_raw(pid).expect("it is positive"), kind)
        };
        // All first, since the mount namespace has another /proc.
        let all = self.joins.iter().map(open).collect::<Result<Vec<_>>>()?;
        all.iter().try_for_each(Namespace::join)
    }
}

impl Plan {
    fn init(&self, setup: &Setup<'_>) -> Result<Infallible> {
        let spec = &self.spec;
        sys::exit_on_termination();
        let is_new = |kind: &Kind| *kind == Kind::Mount || spec.creates_namespace(*kind);
        let new = JOINED.into_iter().filter(is_new);
        sys::unshare(new.fold(0, |flags, kind| flags | kind as u32))
            .action("create the container's namespaces")?;
        set_names(spec)?;
        sysctl::write_all(spec)?;
        let unsealed = rootfs::enter(spec, &self.cgroups)?;
        if let Some(name) = terminal::attach_by_name(setup.process, setup.parent)? {
            rootfs::bind_console(&name)?;
        }
        unsealed.seal(spec)?;

        let program = setup.finish()?;
        setup.parent.send(&Report::Ready)?;
        setup.parent.wait()?;
        let subject = Subject {
            id: &self.id,
            bundle: &self.bundle,
            spec,
        };
        subject.run_hooks_with_env(Stage::StartContainer, Some(getpid()), Some(program.env()))?;
        program.execute()
    }
}
