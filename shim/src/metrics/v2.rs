//! The message for a host with cgroup v2.

use std::collections::BTreeMap;

use containerd_shim_protos::cgroups_v2::metrics::{
    CPUStat, HugeTlbStat, IOEntry, IOStat, MemoryEvents, MemoryStat, Metrics, PSIData, PSIStats,
    PidsStat,
};
use containerd_shim_protos::protobuf::MessageField;
use serde_json::Value;

use super::{figures, huge_pages, list, number};

pub fn metrics(stats: &Value) -> Metrics {
    let pages = |(size, usage): (&String, &Value)| HugeTlbStat {
        pagesize: size.clone(),
        ..figures!(HugeTlbStat, usage; current = "usage", max = "limit", failcnt)
    };
    let mut pids = figures!(PidsStat, stats["pids"]; current, limit);
    // That is how this message says "no limit".
    if pids.limit == 0 {
        pids.limit = u64::MAX;
    }
    let events = figures!(MemoryEvents, stats["memory"]["events"];
        low, high, max, oom, oom_kill, oom_group_kill);
    Metrics {
        pids: Some(pids).into(),
        cpu: Some(cpu(&stats["cpu"])).into(),
        memory: Some(memory(&stats["memory"])).into(),
        memory_events: Some(events).into(),
        io: Some(disks(&stats["blkio"])).into(),
        hugetlb: huge_pages(stats).map(pages).collect(),
        ..Default::default()
    }
}

fn cpu(cpu: &Value) -> CPUStat {
    let microseconds = |nanoseconds: &Value| number(nanoseconds) / 1000;
    CPUStat {
        usage_usec: microseconds(&cpu["usage"]["total"]),
        user_usec: microseconds(&cpu["usage"]["user"]),
        system_usec: microseconds(&cpu["usage"]["kernel"]),
        throttled_usec: microseconds(&cpu["throttling"]["throttledTime"]),
        psi: pressure(&cpu["psi"]),
        ..figures!(CPUStat, cpu["throttling"]; nr_periods = "periods", nr_throttled = "throttledPeriods")
    }
}

fn memory(memory: &Value) -> MemoryStat {
    let (usage, swap) = (&memory["usage"], &memory["swap"]);
    // The statistics count memory and swap together.
    let swap_alone = |key: &str| match number(&swap[key]) {
        u64::MAX => u64::MAX,
        both => both.saturating_sub(number(&usage[key])),
    };
    MemoryStat {
        usage: number(&usage["usage"]),
        usage_limit: number(&usage["limit"]),
        max_usage: number(&usage["max"]),
        swap_usage: swap_alone("usage"),
        swap_limit: swap_alone("limit"),
        swap_max_usage: number(&swap["max"]),
        psi: pressure(&memory["psi"]),
        ..figures!(MemoryStat, memory["raw"];
            anon, file, kernel_stack, slab, sock, shmem, file_mapped, file_dirty, file_writeback,
            anon_thp, inactive_anon, active_anon, inactive_file, active_file, unevictable,
            slab_reclaimable, slab_unreclaimable, pgfault, pgmajfault,
            workingset_refault, workingset_activate, workingset_nodereclaim,
            pgrefill, pgscan, pgsteal, pgactivate, pgdeactivate, pglazyfree, pglazyfreed,
            thp_fault_alloc, thp_collapse_alloc,
        )
    }
}

fn disks(io: &Value) -> IOStat {
    let mut devices = BTreeMap::new();
    for (key, counts_bytes) in [
        ("ioServiceBytesRecursive", true),
        ("ioServicedRecursive", false),
    ] {
        for entry in list(&io[key]) {
            let blank = figures!(IOEntry, entry; major, minor);
            let device = devices.entry((blank.major, blank.minor)).or_insert(blank);
            let figure = match (counts_bytes, entry["op"] == "Read") {
                (true, true) => &mut device.rbytes,
                (true, false) => &mut device.wbytes,
                (false, true) => &mut device.rios,
                (false, false) => &mut device.wios,
            };
            *figure = number(&entry["value"]);
        }
    }
    IOStat {
        usage: devices.into_values().collect(),
        psi: pressure(&io["psi"]),
        ..Default::default()
    }
}

fn pressure(psi: &Value) -> MessageField<PSIStats> {
    let line = |line: &Value| PSIData {
        avg10: line["avg10"].as_f64().unwrap_or_default(),
        avg60: line["avg60"].as_f64().unwrap_or_default(),
        avg300: line["avg300"].as_f64().unwrap_or_default(),
        ..figures!(PSIData, line; total)
    };
    let stats = || PSIStats {
        some: Some(line(&psi["some"])).into(),
        full: Some(line(&psi["full"])).into(),
        ..Default::default()
    };
    psi.is_object().then(stats).into()
}
