//! Which tiers this host can run.

use std::path::Path;

use runtier_container::cgroup::CGROUP_ROOT;
use runtier_container::sys::MountChange;

use super::backends::backend_of;
use crate::model::{Config, Problem, Result, Tier};

/// Everything that keeps `tier` from running; empty if it can. The caller must have one thread.
pub fn problems(tier: Tier, config: &Config) -> Vec<Problem> {
    let mut problems = evident_problems(tier, config);
    if problems.is_empty() {
        problems.extend(backend_of(tier).try_out(config));
    }
    problems
}

fn evident_problems(tier: Tier, config: &Config) -> Vec<Problem> {
    let mut problems = host_problems();
    problems.extend(backend_of(tier).problems(config));
    problems
}

pub fn require(tier: Tier, config: &Config) -> Result<()> {
    match evident_problems(tier, config).into_iter().next() {
        Some(problem) => Err(problem.stops(tier)),
        None => Ok(()),
    }
}

/// What every tier needs.
fn host_problems() -> Vec<Problem> {
    let mut problems = Vec::new();
    // An empty change does nothing, and mount_setattr is the newest call that runtier relies on.
    let probe = MountChange::default().apply(rustix::fs::CWD, false);
    if probe.is_err_and(|error| error.raw_os_error() == Some(libc::ENOSYS)) {
        problems.push(Problem::new(
            "kernel-too-old",
            "the kernel lacks mount_setattr",
            "Use Linux 5.12 or later.",
        ));
    }
    if rustix::process::geteuid().is_root()
        && Path::new(CGROUP_ROOT)
            .read_dir()
            .map_or(true, |mut entries| entries.next().is_none())
    {
        let cure = format!("Mount them: mount -t cgroup2 cgroup2 {CGROUP_ROOT}");
        problems.push(Problem::new(
            "cgroups-missing",
            format_args!("no cgroups are mounted at {CGROUP_ROOT}"),
            cure,
        ));
    }
    problems
}
