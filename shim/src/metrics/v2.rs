//! The message for a host with cgroup v2.

use std::collections::BTreeMap;

use containerd_shim_protos::cgroups_v2::metrics::{
    CPUStat, HugeTlbStat, IOEntry, IOStat, MemoryEvents, MemoryStat, Metrics, PSIData, PSIStats,
    PidsStat,
};
use runtier_container::cgroup::figures::{BlockIo, Cpu, Memory, Pressure, Stall, Stats, Usage};

use super::lines::from_lines;

pub fn metrics(stats: &Stats) -> Metrics {
    let pages = |(size, usage): (&String, &Usage)| HugeTlbStat {
        pagesize: size.clone(),
        current: usage.usage,
        max: usage.limit,
        failcnt: usage.failcnt,
        ..Default::default()
    };
    let mut pids = PidsStat::new();
    (pids.current, pids.limit) = (stats.pids.current, stats.pids.limit);
    // That is how this message says "no limit".
    if pids.limit == 0 {
        pids.limit = u64::MAX;
    }
    let events = from_lines!(MemoryEvents, stats.memory.events;
        low, high, max, oom, oom_kill, oom_group_kill);
    Metrics {
        pids: Some(pids).into(),
        cpu: Some(cpu(&stats.cpu)).into(),
        memory: Some(memory(&stats.memory)).into(),
        memory_events: Some(events).into(),
        io: Some(disks(&stats.blkio)).into(),
        hugetlb: stats.hugetlb.iter().map(pages).collect(),
        ..Default::default()
    }
}

fn cpu(cpu: &Cpu) -> CPUStat {
    CPUStat {
        usage_usec: cpu.usage.total / 1000,
        user_usec: cpu.usage.user / 1000,
        system_usec: cpu.usage.kernel / 1000,
        throttled_usec: cpu.throttling.throttled_time / 1000,
        nr_periods: cpu.throttling.periods,
        nr_throttled: cpu.throttling.throttled_periods,
        psi: cpu.psi.as_ref().map(pressure).into(),
        ..Default::default()
    }
}

fn memory(memory: &Memory) -> MemoryStat {
    let (usage, swap) = (&memory.usage, &memory.swap);
    let swap_alone = |both: u64, memory: u64| match both {
        u64::MAX => u64::MAX,
        _ => both.saturating_sub(memory),
    };
    MemoryStat {
        usage: usage.usage,
        usage_limit: usage.limit,
        max_usage: usage.max,
        swap_usage: swap_alone(swap.usage, usage.usage),
        swap_limit: swap_alone(swap.limit, usage.limit),
        swap_max_usage: swap.max,
        psi: memory.psi.as_ref().map(pressure).into(),
        ..from_lines!(MemoryStat, memory.raw;
            anon, file, kernel_stack, slab, sock, shmem, file_mapped, file_dirty, file_writeback,
            anon_thp, inactive_anon, active_anon, inactive_file, active_file, unevictable,
            slab_reclaimable, slab_unreclaimable, pgfault, pgmajfault,
            workingset_refault, workingset_activate, workingset_nodereclaim,
            pgrefill, pgscan, pgsteal, pgactivate, pgdeactivate, pglazyfree, pglazyfreed,
            thp_fault_alloc, thp_collapse_alloc,
        )
    }
}

fn disks(io: &BlockIo) -> IOStat {
    let mut devices = BTreeMap::<_, IOEntry>::new();
    for (entries, counts_bytes) in [
        (&io.io_service_bytes_recursive, true),
        (&io.io_serviced_recursive, false),
    ] {
        for entry in entries {
            let device = devices.entry((entry.major, entry.minor)).or_default();
            (device.major, device.minor) = (entry.major, entry.minor);
            let figure = match (counts_bytes, entry.op == "Read") {
                (true, true) => &mut device.rbytes,
                (true, false) => &mut device.wbytes,
                (false, true) => &mut device.rios,
                (false, false) => &mut device.wios,
            };
            *figure = entry.value;
        }
    }
    IOStat {
        usage: devices.into_values().collect(),
        psi: io.psi.as_ref().map(pressure).into(),
        ..Default::default()
    }
}

fn pressure(psi: &Pressure) -> PSIStats {
    let line = |stall: &Stall| PSIData {
        avg10: stall.avg10,
        avg60: stall.avg60,
        avg300: stall.avg300,
        total: stall.total,
        ..Default::default()
    };
    PSIStats {
        some: Some(line(&psi.some)).into(),
        full: Some(line(&psi.full)).into(),
        ..Default::default()
    }
}
