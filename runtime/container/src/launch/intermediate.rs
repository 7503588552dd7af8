//! The first of the two forked processes: it takes the workload to where it will live.

use std::os::fd::AsFd;

use oci_spec::runtime::{LinuxNamespaceType as Kind, Process, Spec};
use rustix::process::{DumpableBehavior, Gid, Uid, geteuid, set_dumpable_behavior};
use rustix::thread::{set_thread_groups, set_thread_res_gid, set_thread_res_uid};

use super::Report;
use crate::channel::Channel;
use crate::namespaces::{self, Namespace};
use crate::process::{limits, scheduling};
use crate::{Context, Result, sys};

/// Where a process is to live.
pub struct Destination<'a> {
    pub joins: Vec<Namespace>,
    /// The spec whose new namespaces are made. An exec makes none.
    pub creates: Option<&'a Spec>,
}

impl Destination<'_> {
    /// Enters every namespace that can be entered without a fork, and returns the `clone` flags for the rest.
    pub fn enter(&self, process: &Process, parent: &Channel) -> Result<u32> {
        // These take privileges that a user namespace gives up.
        limits::set_oom_score(process)?;
        limits::raise_ceilings(process)?;
        scheduling::reset_affinity();

        let flags = self.creates.map_or(0, namespaces::clone_flags);
        let early = flags & (Kind::User as u32 | Kind::Time as u32);
        let in_user_namespace = early & Kind::User as u32 != 0
            || self.joins.iter().any(|joined| joined.kind == Kind::User);
        // An unprivileged caller and its hooks reach the process through /proc only while it is dumpable.
        let privileged = geteuid().is_root();
        if privileged {
            hide_from_ptrace()?;
        }
        if in_user_namespace {
            // Fails without privilege, and then the groups are the user's own anyway.
            let _ = set_thread_groups(&[]);
        }
        namespaces::join_all(&self.joins)?;
        if early != 0 {
            sys::unshare(early).action("create the user or time namespace")?;
            parent.send(&Report::Unshared)?;
            parent.wait()?;
        }
        if in_user_namespace {
            set_thread_res_gid(Gid::ROOT, Gid::ROOT, Gid::ROOT)
                .and_then(|()| set_thread_res_uid(Uid::ROOT, Uid::ROOT, Uid::ROOT))
                .action("become root in the user namespace, whose mappings must include id 0")?;
        }
        // A change of ids resets the flag to what the host's sysctl says.
        if privileged || self.joins.iter().any(|joined| joined.kind == Kind::Pid) {
            hide_from_ptrace()?;
        }
        Ok(flags & !early)
    }

    /// Forks the workload as a child of the intermediate process's parent. Returns only in the workload.
    pub fn fork_workload(flags: u32, parent: &Channel) -> Result<()> {
        match sys::fork(flags | libc::CLONE_PARENT.unsigned_abs())
            .action("create the container's process")?
        {
            None => Ok(()),
            Some(pid) => {
                if parent.send(&Report::Forked(pid.as_raw_pid())).is_err() {
                    let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
                }
                sys::exit(0)
            }
        }
    }

    pub fn descriptors(&self) -> impl Iterator<Item = std::os::fd::BorrowedFd<'_>> {
        self.joins.iter().map(AsFd::as_fd)
    }
}

/// Keeps a container's processes from reaching the host through our descriptors (CVE-2016-9962).
pub(crate) fn hide_from_ptrace() -> Result<()> {
    set_dumpable_behavior(DumpableBehavior::NotDumpable).action("make the process non-dumpable")
}
