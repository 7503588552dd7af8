//! The message for a host with cgroup v1.

use std::collections::BTreeMap;

use containerd_shim_protos::cgroups::metrics::{
    BlkIOEntry, BlkIOStat, CPUStat, CPUUsage, HugetlbStat, MemoryEntry, MemoryStat, Metrics,
    PidsStat, Throttle,
};
use runtier_container::cgroup::figures::{BlockIo, Cpu, IoEntry, Memory, Stats, Usage};

use super::lines::from_lines;

/// Version 1's name for a line of memory.stat, and version 2's.
const RENAMED: [(&str, &str); 13] = [
    ("cache", "file"),
    ("rss", "anon"),
    ("rss_huge", "anon_thp"),
    ("mapped_file", "file_mapped"),
    ("dirty", "file_dirty"),
    ("writeback", "file_writeback"),
    ("pgfault", "pgfault"),
    ("pgmajfault", "pgmajfault"),
    ("inactive_anon", "inactive_anon"),
    ("active_anon", "active_anon"),
    ("inactive_file", "inactive_file"),
    ("active_file", "active_file"),
    ("unevictable", "unevictable"),
];

pub fn metrics(stats: &Stats) -> Metrics {
    let pages = |(size, usage): (&String, &Usage)| HugetlbStat {
        pagesize: size.clone(),
        usage: usage.usage,
        max: usage.max,
        failcnt: usage.failcnt,
        ..Default::default()
    };
    let mut pids = PidsStat::new();
    (pids.current, pids.limit) = (stats.pids.current, stats.pids.limit);
    Metrics {
        pids: Some(pids).into(),
        cpu: Some(cpu(&stats.cpu)).into(),
        memory: Some(memory(&stats.memory)).into(),
        blkio: Some(disks(&stats.blkio)).into(),
        hugetlb: stats.hugetlb.iter().map(pages).collect(),
        ..Default::default()
    }
}

fn cpu(
    Cpu {
        usage, throttling, ..
    }: &Cpu,
) -> CPUStat {
    let usage = CPUUsage {
        per_cpu: usage.percpu.clone(),
        total: usage.total,
        kernel: usage.kernel,
        user: usage.user,
        ..Default::default()
    };
    let throttling = Throttle {
        periods: throttling.periods,
        throttled_periods: throttling.throttled_periods,
        throttled_time: throttling.throttled_time,
        ..Default::default()
    };
    CPUStat {
        usage: Some(usage).into(),
        throttling: Some(throttling).into(),
        ..Default::default()
    }
}

fn memory(memory: &Memory) -> MemoryStat {
    let entry = |usage: &Usage| MemoryEntry {
        limit: usage.limit,
        usage: usage.usage,
        max: usage.max,
        failcnt: usage.failcnt,
        ..Default::default()
    };
    let raw = in_version_1_terms(memory);
    MemoryStat {
        usage: Some(entry(&memory.usage)).into(),
        swap: Some(entry(&memory.swap)).into(),
        kernel: Some(entry(&memory.kernel)).into(),
        kernel_tcp: Some(entry(&memory.kernel_tcp)).into(),
        ..from_lines!(MemoryStat, raw;
            cache, rss, rss_huge, mapped_file, dirty, writeback,
            pg_pg_in = "pgpgin", pg_pg_out = "pgpgout",
            pg_fault = "pgfault", pg_maj_fault = "pgmajfault",
            inactive_anon, active_anon, inactive_file, active_file, unevictable,
            hierarchical_memory_limit, hierarchical_swap_limit = "hierarchical_memsw_limit",
            total_cache, total_rss, total_rss_huge, total_mapped_file, total_dirty, total_writeback,
            total_pg_pg_in = "total_pgpgin", total_pg_pg_out = "total_pgpgout",
            total_pg_fault = "total_pgfault", total_pg_maj_fault = "total_pgmajfault",
            total_inactive_anon, total_active_anon, total_inactive_file, total_active_file,
            total_unevictable,
        )
    }
}

/// Version 2 has only totals.
fn in_version_1_terms(memory: &Memory) -> BTreeMap<String, u64> {
    if !memory.raw.contains_key("anon") {
        return memory.raw.clone();
    }
    let mut lines = BTreeMap::from([
        ("hierarchical_memory_limit".into(), memory.usage.limit),
        ("hierarchical_memsw_limit".into(), memory.swap.limit),
    ]);
    for (old, new) in RENAMED {
        let figure = memory.raw.get(new).copied().unwrap_or(0);
        lines.extend([(old.into(), figure), (format!("total_{old}"), figure)]);
    }
    lines
}

fn disks(io: &BlockIo) -> BlkIOStat {
    let entry = |entry: &IoEntry| BlkIOEntry {
        op: entry.op.clone(),
        major: entry.major,
        minor: entry.minor,
        value: entry.value,
        ..Default::default()
    };
    BlkIOStat {
        io_service_bytes_recursive: io.io_service_bytes_recursive.iter().map(entry).collect(),
        io_serviced_recursive: io.io_serviced_recursive.iter().map(entry).collect(),
        ..Default::default()
    }
}
