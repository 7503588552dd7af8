//! Resource limits.

use oci_spec::runtime::{PosixRlimit, PosixRlimitType as Type, Process};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::{Context, Result};

/// Gives the caller the process's `oomScoreAdj`. Lowering it takes the host's privileges.
pub fn set_oom_score(process: &Process) -> Result<()> {
    process.oom_score_adj().map_or(Ok(()), |score| {
        std::fs::write("/proc/self/oom_score_adj", score.to_string()).action("set oomScoreAdj")
    })
}

/// Raises the hard limits that need it, while the process still has the host's privileges.
pub fn raise_ceilings(process: &Process) -> Result<()> {
    for limit in process.rlimits().iter().flatten() {
        let now = getrlimit(resource(limit.typ()));
        if now.maximum.is_some_and(|maximum| maximum < limit.hard()) {
            set(limit, now.current)?;
        }
    }
    Ok(())
}

/// Sets the exact limits. It comes late, since a low one could starve the set-up itself.
pub fn apply(process: &Process) -> Result<()> {
    process
        .rlimits()
        .iter()
        .flatten()
        .try_for_each(|limit| set(limit, Some(limit.soft())))
}

fn set(limit: &PosixRlimit, current: Option<u64>) -> Result<()> {
    let maximum = Some(limit.hard());
    setrlimit(resource(limit.typ()), Rlimit { current, maximum })
        .with_action(|| format!("error setting rlimit type {}", limit.typ()))
}

fn resource(kind: Type) -> Resource {
    match kind {
        Type::RlimitCpu => Resource::Cpu,
        Type::RlimitFsize => Resource::Fsize,
        Type::RlimitData => Resource::Data,
        Type::RlimitStack => Resource::Stack,
        Type::RlimitCore => Resource::Core,
        Type::RlimitRss => Resource::Rss,
        Type::RlimitNproc => Resource::Nproc,
        Type::RlimitNofile => Resource::Nofile,
        Type::RlimitMemlock => Resource::Memlock,
        Type::RlimitAs => Resource::As,
        Type::RlimitLocks => Resource::Locks,
        Type::RlimitSigpending => Resource::Sigpending,
        Type::RlimitMsgqueue => Resource::Msgqueue,
        Type::RlimitNice => Resource::Nice,
        Type::RlimitRtprio => Resource::Rtprio,
        Type::RlimitRttime => Resource::Rttime,
    }
}
