//! Which tiers this host can run.

use std::path::Path;

use runtier_container::cgroup::CGROUP_ROOT;
use runtier_container::sys::MountChange;
use serde::Serialize;

use crate::{Config, Error, Result, Tier, vm};

/// One reason why a tier cannot run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Problem {
    /// A stable name for programs to match on.
    pub code: &'static str,
    pub cause: String,
    pub cure: String,
}

impl Problem {
    pub(crate) fn new(code: &'static str, cause: impl ToString, cure: impl ToString) -> Self {
        let (cause, cure) = (cause.to_string(), cure.to_string());
        Self { code, cause, cure }
    }

    pub(crate) fn stops(self, tier: Tier) -> Error {
        let Self { cause, cure, .. } = self;
        Error::Unavailable { tier, cause, cure }
    }
}

/// Everything that keeps `tier` from running; empty if it can.
pub fn problems(tier: Tier, config: &Config) -> Vec<Problem> {
    let mut problems = host_problems();
    match tier {
        Tier::Plain | Tier::Hardened => {}
        Tier::Vm => problems.extend(vm::problems(config)),
    }
    problems
}

pub(crate) fn require(tier: Tier, config: &Config) -> Result<()> {
    match problems(tier, config).into_iter().next() {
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
