//! A container's statistics, as the message for the host's cgroup version.
//!
//! A guest always counts in version 2's terms. Every part
//! of a message is present, since CRI-O does not check.

mod lines;
mod v1;
mod v2;

use anyhow::Result;
use containerd_shim_protos::protobuf::well_known_types::any::Any;
use runtier_container::cgroup::{Stats, host_is_unified};
use runtier_runtime::{Container, lifecycle};

use crate::wire;

pub fn of(container: &Container) -> Result<Any> {
    let stats = match lifecycle::stats(container) {
        // An empty cgroup still has figures. A guest that has gone has none.
        Err(_) if container.tier().has_own_kernel() && container.process()?.is_none() => {
            Stats::default()
        }
        other => other?,
    };
    if host_is_unified() {
        wire::pack("io.containerd.cgroups.v2", &v2::metrics(&stats))
    } else {
        wire::pack("io.containerd.cgroups.v1", &v1::metrics(&stats))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn of_a_guest() -> Stats {
        let io = |op, value| json!({ "major": 8, "minor": 1, "op": op, "value": value });
        let stats = json!({
            "cpu": { "usage": { "total": 5000 }, "psi": { "some": { "avg10": 0.5, "total": 7 } } },
            "memory": {
                "usage": { "usage": 100, "limit": 400 },
                "swap": { "usage": 130, "limit": u64::MAX },
                "raw": { "anon": 60, "file": 40, "inactive_file": 30 },
            },
            "blkio": {
                "ioServiceBytesRecursive": [io("Read", 512), io("Write", 1024)],
                "ioServicedRecursive": [io("Write", 2)],
            },
        });
        serde_json::from_value(stats).unwrap()
    }

    #[test]
    fn version_2_counts_swap_apart_and_time_in_microseconds() {
        let metrics = v2::metrics(&of_a_guest());
        let (memory, cpu) = (&metrics.memory, &metrics.cpu);
        assert_eq!(
            (memory.usage, memory.usage_limit, memory.anon),
            (100, 400, 60)
        );
        assert_eq!((memory.swap_usage, memory.swap_limit), (30, u64::MAX));
        assert_eq!((cpu.usage_usec, cpu.psi.some.total), (5, 7));
        let disks: Vec<_> = metrics
            .io
            .usage
            .iter()
            .map(|io| (io.rbytes, io.wbytes, io.wios))
            .collect();
        assert_eq!(disks, [(512, 1024, 2)]);
    }

    #[test]
    fn a_guests_memory_has_version_1s_names_on_such_a_host() {
        let memory = v1::metrics(&of_a_guest()).memory;
        assert_eq!(
            (memory.total_rss, memory.cache, memory.total_inactive_file),
            (60, 40, 30)
        );
        assert_eq!(
            (memory.usage.usage, memory.hierarchical_memory_limit),
            (100, 400)
        );
    }

    #[test]
    fn no_figures_give_zeros_in_a_whole_message() {
        let stats = Stats::default();
        let (old, new) = (v1::metrics(&stats), v2::metrics(&stats));
        assert!(
            old.memory.kernel_tcp.is_some() && old.cpu.throttling.is_some() && old.pids.is_some()
        );
        assert!(new.memory.is_some() && new.cpu.is_some() && new.memory.usage == 0);
    }
}
