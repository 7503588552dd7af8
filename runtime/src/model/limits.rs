//! Divides `linux.resources`. The guest gets the exact limits, and the host those plus an overhead,
//! which is what holds a guest whose kernel has been taken over.

use std::collections::HashMap;

use oci_spec::runtime::{LinuxCpu, LinuxMemory, LinuxPids, LinuxResources};
use runtier_container::cgroup::Stats;

use super::guest_error::{Result, refuse};
use super::size::Size;
use super::tier::{BackendKind, Tier};

const DEFAULT_PERIOD: u64 = 100_000;
/// The threads of the supervisor and the VMM, whose file server has up to 256, and five for each exec.
const TASK_OVERHEAD: i64 = 512;
/// For gVisor's kernel and file server, the agent and the supervisor.
const GVISOR_MIB: u64 = 32;
/// Files of cgroup v2 that name the host's hardware or swap, or rank the container against its neighbours.
const HOST_FILES: [&str; 8] = [
    "cpu.idle",
    "cpu.weight",
    "cpuset.",
    "hugetlb.",
    "io.",
    "memory.swap.",
    "misc.",
    "rdma.",
];

pub fn for_guest(tier: Tier, all: &LinuxResources) -> Result<LinuxResources> {
    let mut huge_pages = all.hugepage_limits().iter().flatten();
    if huge_pages.any(|pages| pages.limit() > 0) {
        return refuse(tier, "the host's huge pages (hugepageLimits)");
    }
    let all = &match tier.backend() {
        // Its cgroups are v1.
        BackendKind::Gvisor => with_files_as_fields(all),
        BackendKind::Namespaces | BackendKind::Vm => all.clone(),
    };
    let mut guest = LinuxResources::default();
    guest
        .set_devices(all.devices().clone())
        .set_memory(*all.memory())
        .set_pids(*all.pids())
        .set_cpu(all.cpu().clone())
        .set_unified(unified(all, false));
    if let Some(cpu) = guest.cpu_mut() {
        cpu.set_cpus(None).set_mems(None);
        cpu.set_realtime_period(None).set_realtime_runtime(None);
    }
    Ok(guest)
}

/// Its memory follows the guest's size, not the limit: a guest may touch all of its RAM.
pub fn for_vm_host(all: &LinuxResources, size: Size) -> LinuxResources {
    let all = &with_files_as_fields(all);
    let mut host = all.clone();
    host.set_devices(None)
        .set_memory(Some(host_memory(
            all.memory().unwrap_or_default(),
            Some(size.host_memory_mib()),
        )))
        .set_pids(all.pids().map(|pids| host_pids(pids, size)))
        .set_unified(unified(all, true));
    if let Some(cpu) = host.cpu_mut()
        && let Some(quota) = cpu.quota().filter(|quota| *quota > 0)
    {
        // A quarter of a processor serves the guest's files and streams.
        cpu.set_quota(Some(quota.saturating_add_unsigned(period(cpu) / 4)));
    }
    host
}

/// gVisor enforces only the limit on pids, so the host holds the sandbox to the sum of its
/// `workloads`' limits. One that has none lifts the sum. `own` has all that is not summed.
pub fn for_gvisor_host(
    own: &LinuxResources,
    workloads: &[LinuxResources],
    extra_mib: u64,
) -> LinuxResources {
    let sum = |limit: fn(&LinuxResources) -> Option<u64>| {
        let total =
            (workloads.iter()).try_fold(0, |sum: u64, it| Some(sum.saturating_add(limit(it)?)));
        // Far from overflowing, and far past any host.
        total.filter(|total| !workloads.is_empty() && *total < 1 << 32)
    };
    let own = &with_files_as_fields(own);
    let mut host = own.clone();
    let mut files = own.unified().clone().unwrap_or_default();
    files.retain(|name, _| !["cpu.max", "memory.max", "pids.max"].contains(&name.as_str()));
    host.set_devices(None)
        .set_unified((!files.is_empty()).then_some(files));

    let mib = sum(memory_mib).map(|mib| mib + mib / 32 + GVISOR_MIB + extra_mib);
    let memory = host_memory(own.memory().unwrap_or_default(), mib);
    host.set_memory(Some(memory));
    // Each task inside can take a process and threads of the host's.
    let tasks = sum(|it| {
        u64::try_from(with_files_as_fields(it).pids().as_ref()?.limit())
            .ok()
            .filter(|it| *it > 0)
    });
    let tasks = tasks.map_or(-1, |tasks| tasks.cast_signed() * 4 + TASK_OVERHEAD);
    host.pids_mut().get_or_insert_default().set_limit(tasks);
    let cpu = host.cpu_mut().get_or_insert_default();
    let quota = sum(quota_millicpus).map(|it| (it.saturating_mul(period(cpu)) / 1000).max(1000));
    cpu.set_quota(Some(quota.map_or(-1, u64::cast_signed)));
    host
}

/// Raises the limit on memory to what is in use now and cannot be reclaimed, with room to go on.
pub fn keep_room(limits: &mut LinuxResources, now: &Stats) {
    let line = |name: &str| now.memory.raw.get(name).copied().unwrap_or(0);
    // The first two are for cgroup v2 and v1.
    let held = (line("anon") + line("rss") + line("shmem")).cast_signed();
    if let Some(memory) = limits.memory_mut()
        && let Some(limit @ 1..) = memory.limit()
    {
        // Never past the present one, or each restart of a member would add to it.
        let present = i64::try_from(now.memory.usage.limit).unwrap_or(i64::MAX);
        let raised = limit.max(present.min(held + (GVISOR_MIB << 20).cast_signed()));
        memory.set_limit(Some(raised));
        memory.set_swap(
            memory
                .swap()
                .map(|sum| if sum > 0 { sum + raised - limit } else { sum }),
        );
    }
}

/// `unified` overrides the fields, and must bind the host just as they do.
fn with_files_as_fields(all: &LinuxResources) -> LinuxResources {
    let words = |name: &str| Some(all.unified().as_ref()?.get(name)?.split_whitespace());
    // "max", like -1, means no limit.
    let limit = |word: &str| word.parse().unwrap_or(-1);
    let mut merged = all.clone();
    if let Some(mut words) = words("cpu.max") {
        let cpu = merged.cpu_mut().get_or_insert_default();
        cpu.set_quota(words.next().map(limit));
        cpu.set_period(
            words
                .next()
                .and_then(|word| word.parse().ok())
                .or(cpu.period()),
        );
    }
    if let Some(word) = words("memory.max").and_then(|mut words| words.next()) {
        let memory = merged.memory_mut().get_or_insert_default();
        memory.set_limit(Some(limit(word)));
    }
    if let Some(word) = words("pids.max").and_then(|mut words| words.next()) {
        merged
            .pids_mut()
            .get_or_insert_default()
            .set_limit(limit(word));
    }
    merged
}

fn host_memory(asked: LinuxMemory, mib: Option<u64>) -> LinuxMemory {
    let limit = mib.map_or(-1, |mib| (mib << 20).cast_signed());
    // `swap` is the limit on memory and swap together.
    let swap = asked.swap().map(|sum| match asked.limit() {
        _ if mib.is_none() => -1,
        Some(own) if sum > 0 && own > 0 => limit.saturating_add(sum - own),
        _ => sum,
    });
    let mut memory = LinuxMemory::default();
    memory.set_limit(Some(limit));
    memory.set_swap(swap);
    memory.set_reservation(asked.reservation());
    memory.set_swappiness(asked.swappiness());
    memory
}

fn host_pids(mut pids: LinuxPids, size: Size) -> LinuxPids {
    if pids.limit() > 0 {
        let overhead = TASK_OVERHEAD + i64::from(size.vcpus);
        pids.set_limit(pids.limit().saturating_add(overhead));
    }
    pids
}

fn unified(all: &LinuxResources, for_host: bool) -> Option<HashMap<String, String>> {
    let mut files = all.unified().clone()?;
    files.retain(|name, _| HOST_FILES.iter().any(|start| name.starts_with(start)) == for_host);
    (!files.is_empty()).then_some(files)
}

fn period(cpu: &LinuxCpu) -> u64 {
    let stated = cpu.period().filter(|period| *period > 0);
    stated.unwrap_or(DEFAULT_PERIOD)
}

/// The memory limit, if there is one.
pub fn memory_mib(all: &LinuxResources) -> Option<u64> {
    let file = all.unified().as_ref().and_then(|all| all.get("memory.max"));
    let bytes = file.and_then(|text| text.trim().parse().ok());
    let bytes = bytes.or_else(|| all.memory().as_ref()?.limit()?.try_into().ok());
    bytes
        .filter(|bytes| *bytes > 0)
        .map(|bytes: u64| bytes.div_ceil(1 << 20))
}

/// How many thousandths of a processor the quota can keep busy, if there is one.
fn quota_millicpus(all: &LinuxResources) -> Option<u64> {
    let all = with_files_as_fields(all);
    let cpu = all.cpu().as_ref()?;
    let quota = cpu.quota().filter(|quota| *quota > 0)?;
    Some((quota.unsigned_abs().saturating_mul(1000)).div_ceil(period(cpu)))
}

/// The same, with the cpuset taken into account.
pub fn millicpus(all: &LinuxResources) -> Option<u64> {
    let count = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let [first, last] = [first, last].map(|number| number.trim().parse::<u32>().ok());
        Some((u64::from(last?.checked_sub(first?)?) + 1) * 1000)
    };
    let list = all.cpu().as_ref().and_then(|cpu| cpu.cpus().as_deref());
    let listed = list.and_then(|list| list.split(',').map(count).sum());
    quota_millicpus(all).into_iter().chain(listed).min()
}
