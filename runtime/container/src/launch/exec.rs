//! A further process in an existing container.

use std::fs::File;
use std::os::fd::AsFd;

use oci_spec::runtime::{LinuxNamespaceType as Kind, Process};

use super::intermediate::Destination;
use super::parent::Launch;
use super::{Io, Launched, Report};
use crate::cgroup::Cgroup;
use crate::hooks::Subject;
use crate::namespaces::Namespace;
use crate::process::{Setup, labels, scheduling, terminal};
use crate::spec::SpecExt;
use crate::{Confinement, Context, ProcessHandle, Result};

pub struct Exec<'a> {
    pub subject: Subject<'a>,
    /// The same as the container was created with.
    pub confinement: &'a Confinement,
    pub cgroup: &'a Cgroup,
    /// Each is `PATH` or `CONTROLLERS:PATH`, below the container's cgroup.
    pub sub_cgroups: &'a [String],
    /// The container's first process.
    pub first: &'a ProcessHandle,
    /// Must be valid.
    pub process: &'a Process,
    pub io: Io,
    /// The same as the container was created with.
    pub no_new_keyring: bool,
}

/// Starts a process in the container, as a child of the caller. Returns once it has been executed.
pub fn exec(request: Exec<'_>) -> Result<Launched> {
    let (spec, process) = (
        request.subject.spec,
        &inherit(request.process, request.subject.spec.first_process()?),
    );
    labels::check_available(spec, process)?;
    // Without a mount namespace of its own, only `chroot` holds the container.
    let root = match spec.namespace(Kind::Mount) {
        Some(_) => None,
        None => Some(
            File::open(format!("/proc/{}/root", request.first.pid()))
                .action("open the container's root")?,
        ),
    };
    let launch = Launch {
        subject: request.subject,
        process,
        io: &request.io,
        entrance: request
            .cgroup
            .later_entrance(request.sub_cgroups, request.first)?,
        destination: Destination {
            joins: Namespace::of_process(request.first, spec)?,
            creates: None,
        },
        keep: root.iter().map(AsFd::as_fd).collect(),
    };
    scheduling::set_initial_affinity(process)?;
    let mut starting = launch.fork(
        // The labels are set through the host's /proc, which the container cannot have replaced.
        || labels::apply(process),
        |parent| {
            if let Some(root) = &root {
                rustix::process::fchdir(root)
                    .and_then(|()| rustix::process::chroot("."))
                    .action("enter the container's root")?;
                // SAFETY: this forked child never returns to the frame that owns `root`.
                unsafe { rustix::io::close(std::os::fd::AsRawFd::as_raw_fd(root)) };
            }
            let setup = Setup {
                spec,
                process,
                confinement: request.confinement,
                parent,
                io: &request.io,
            };
            setup.begin(!request.no_new_keyring)?;
            scheduling::set_exec_affinity(process)?;
            terminal::attach(process, parent)?;
            let program = setup.finish()?;
            parent.send(&Report::Ready)?;
            program.execute()
        },
    )?;
    starting.first_pid = Some(request.first.pid());
    let (launched, channel) = starting.serve(|_| Ok(()))?;
    // The workload's end closes when it executes the program.
    channel.receive::<Report>()?;
    Ok(launched)
}

/// What a process leaves unsaid is the first process's, so that saying less never confines less.
pub(crate) fn inherit(given: &Process, first: &Process) -> Process {
    let mut process = given.clone();
    process
        .user_mut()
        .set_umask(given.user().umask().or(first.user().umask()));
    let rlimits = given.rlimits().clone().filter(|limits| !limits.is_empty());
    process
        .set_capabilities(
            given
                .capabilities()
                .clone()
                .or_else(|| first.capabilities().clone()),
        )
        .set_rlimits(rlimits.or_else(|| first.rlimits().clone()))
        .set_no_new_privileges(given.no_new_privileges().or(first.no_new_privileges()))
        .set_apparmor_profile(
            given
                .apparmor_profile()
                .clone()
                .or_else(|| first.apparmor_profile().clone()),
        )
        .set_selinux_label(
            given
                .selinux_label()
                .clone()
                .or_else(|| first.selinux_label().clone()),
        )
        .set_oom_score_adj(given.oom_score_adj().or(first.oom_score_adj()))
        .set_io_priority(given.io_priority().or(*first.io_priority()))
        .set_scheduler(
            given
                .scheduler()
                .clone()
                .or_else(|| first.scheduler().clone()),
        )
        .set_exec_cpu_affinity(
            given
                .exec_cpu_affinity()
                .clone()
                .or_else(|| first.exec_cpu_affinity().clone()),
        );
    process
}
