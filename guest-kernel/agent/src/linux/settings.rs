//! The guest kernel's limits. Linux derives many from the RAM at boot, which is a fraction of what
//! a guest grows to, so here they are what a large host has. The cgroups are the real bounds.

use std::fs;

use anyhow::{Context, Result};
use rustix::process::{Resource, Rlimit, setrlimit};

const SYSCTLS: [(&str, &str); 16] = [
    // By default one mapping may not exceed the RAM, which here is barely more than the limit.
    ("vm/overcommit_memory", "1"),
    // These timers were two thirds of an idle guest's wake-ups, which add up in a crowd.
    ("vm/compaction_proactiveness", "0"),
    ("vm/stat_interval", "10"),
    // The kernel's ceiling, so that any limit that a host allows is allowed here.
    ("fs/nr_open", "2147483584"),
    ("fs/file-max", "9223372036854775807"),
    ("fs/epoll/max_user_watches", "4194304"),
    ("fs/inotify/max_user_watches", "524288"),
    ("user/max_mnt_namespaces", "65536"),
    ("user/max_user_namespaces", "65536"),
    ("kernel/threads-max", "4194304"),
    ("kernel/pid_max", "4194304"),
    ("net/ipv4/tcp_mem", "196608 262144 393216"),
    ("net/ipv4/udp_mem", "393216 524288 786432"),
    // New network namespaces inherit these two.
    ("net/ipv4/tcp_rmem", "4096 131072 6291456"),
    ("net/ipv4/tcp_wmem", "4096 16384 4194304"),
    ("net/netfilter/nf_conntrack_max", "65536"),
];
/// Containers inherit those that their spec does not set.
const RLIMITS: [(Resource, Option<u64>); 3] = [
    (Resource::Nofile, Some(1 << 20)),
    (Resource::Nproc, None),
    (Resource::Sigpending, Some(1 << 16)),
];

pub fn apply() -> Result<()> {
    for (name, value) in SYSCTLS {
        fs::write(format!("/proc/sys/{name}"), value).with_context(|| format!("set {name}"))?;
    }
    for (resource, maximum) in RLIMITS {
        let current = maximum;
        setrlimit(resource, Rlimit { current, maximum })
            .with_context(|| format!("raise the limit {resource:?}"))?;
    }
    Ok(())
}

/// Takes over the host's values below `folder`, but lowers none of the limits above.
pub fn inherit(values: &[(String, String)], folder: &str) {
    for (name, value) in values.iter().filter(|it| it.0.starts_with(folder)) {
        let number = |text: &str| text.parse::<u64>().ok();
        let own = SYSCTLS.iter().find(|own| own.0 == name);
        // Ours is written again, since a template may have a higher one that the host had then.
        let own = own
            .map(|own| own.1)
            .filter(|own| number(own) > number(value));
        let value = own.unwrap_or(value);
        if let Err(error) = fs::write(format!("/proc/sys/{name}"), value) {
            log::warn!("the guest cannot take the host's {name} of {value}: {error}");
        }
    }
}
