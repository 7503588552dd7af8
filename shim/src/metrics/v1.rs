//! The message for a host with cgroup v1.

use containerd_shim_protos::cgroups::metrics::{
    BlkIOEntry, BlkIOStat, CPUStat, CPUUsage, HugetlbStat, MemoryEntry, MemoryStat, Metrics,
    PidsStat, Throttle,
};
use serde_json::Value;

use super::{figures, huge_pages, list, number};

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

pub fn metrics(stats: &Value) -> Metrics {
    let pages = |(size, usage): (&String, &Value)| HugetlbStat {
        pagesize: size.clone(),
        ..figures!(HugetlbStat, usage; usage, max, failcnt)
    };
    Metrics {
        pids: Some(figures!(PidsStat, stats["pids"]; current, limit)).into(),
        cpu: Some(cpu(&stats["cpu"])).into(),
        memory: Some(memory(&stats["memory"])).into(),
        blkio: Some(disks(&stats["blkio"])).into(),
        hugetlb: huge_pages(stats).map(pages).collect(),
        ..Default::default()
    }
}

fn cpu(cpu: &Value) -> CPUStat {
    let usage = CPUUsage {
        per_cpu: list(&cpu["usage"]["percpu"]).map(number).collect(),
        ..figures!(CPUUsage, cpu["usage"]; total, kernel, user)
    };
    let throttling = figures!(Throttle, cpu["throttling"];
        periods, throttled_periods = "throttledPeriods", throttled_time = "throttledTime");
    CPUStat {
        usage: Some(usage).into(),
        throttling: Some(throttling).into(),
        ..Default::default()
    }
}

fn memory(memory: &Value) -> MemoryStat {
    let entry = |key: &str| Some(figures!(MemoryEntry, memory[key]; limit, usage, max, failcnt));
    let raw = in_version_1_terms(memory);
    MemoryStat {
        usage: entry("usage").into(),
        swap: entry("swap").into(),
        kernel: entry("kernel").into(),
        kernel_tcp: entry("kernelTCP").into(),
        ..figures!(MemoryStat, raw;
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
fn in_version_1_terms(memory: &Value) -> Value {
    let raw = &memory["raw"];
    if raw.get("anon").is_none() {
        return raw.clone();
    }
    let limits = [
        (
            "hierarchical_memory_limit".to_owned(),
            &memory["usage"]["limit"],
        ),
        (
            "hierarchical_memsw_limit".to_owned(),
            &memory["swap"]["limit"],
        ),
    ];
    RENAMED
        .iter()
        .flat_map(|(old, new)| ["", "total_"].map(|prefix| (format!("{prefix}{old}"), &raw[new])))
        .chain(limits)
        .map(|(name, figure)| (name, number(figure)))
        .collect()
}

fn disks(io: &Value) -> BlkIOStat {
    let entry = |entry: &Value| BlkIOEntry {
        op: entry["op"].as_str().unwrap_or_default().to_owned(),
        ..figures!(BlkIOEntry, entry; major, minor, value)
    };
    BlkIOStat {
        io_service_bytes_recursive: list(&io["ioServiceBytesRecursive"]).map(entry).collect(),
        io_serviced_recursive: list(&io["ioServicedRecursive"]).map(entry).collect(),
        ..Default::default()
    }
}
