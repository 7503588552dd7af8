//! A new process, from its fork to its program.

use std::convert::Infallible;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;

use oci_spec::runtime::{LinuxNamespaceType as Kind, Process, Spec};
use rustix::process::{Pid, getpid};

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

pub struct Plan {
    pub id: String,
    pub bundle: PathBuf,
    pub spec: Spec,
    pub confinement: Confinement,
    pub cgroups: Cgroups,
}

pub struct Job {
    pub plan: Arc<Plan>,
    /// Absent for the container's first process.
    pub exec: Option<Process>,
    /// Each namespace to join, with a process that is in it.
    pub joins: Vec<(Kind, i32)>,
}

impl Job {
    /// For a child of the agent, which exits with the result and drops nothing.
    pub fn live(&self, parent: &Channel, io: &Io) -> i32 {
        let Err(error) = self.run(parent, io);
        let _ = parent.send(&Report::Failed(error.to_string()));
        1
    }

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
            io,
        };
        let keep: Vec<_> = io.descriptors().chain([parent.as_fd()]).collect();
        // SAFETY: this forked child never returns to the owners of the others.
        unsafe { sys::close_from(3, &keep) }.action("close descriptors")?;
        cgroups.enter()?;
        limits::set_oom_score(setup.process)?;
        limits::raise_ceilings(setup.process)?;
        self.join_namespaces()?;
        setup.begin(false)?;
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
