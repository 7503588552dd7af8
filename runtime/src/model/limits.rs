//! Divides `linux.resources`. The guest gets the exact limits, and the host those plus an overhead,
//! which is what holds a guest whose kernel has been taken over.

use std::collections::HashMap;

use oci_spec::runtime::{LinuxCpu, LinuxMemory, LinuxPids, LinuxResources};

use super::size::Size;
use super::vm_error::{Result, refuse};

const DEFAULT_PERIOD: u64 = 100_000;
/// The threads of the supervisor and the VMM, whose file server has up to 256, and five for each exec.
const TASK_OVERHEAD: i64 = 512;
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

pub fn for_guest(all: &LinuxResources) -> Result<LinuxResources> {
    let mut huge_pages = all.hugepage_limits().iter().flatten();
    if huge_pages.any(|pages| pages.limit() > 0) {
        return refuse("the host's huge pages (hugepageLimits)");
    }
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

pub fn for_host(all: &LinuxResources, size: Size) -> LinuxResources {
    let all = &with_files_as_fields(all);
    let mut host = all.clone();
    host.set_devices(None)
        .set_memory(Some(host_memory(all.memory().unwrap_or_default(), size)))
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
    if let Some(word) = words("pids.max").and_then(|mut words| words.next()) {
        merged
            .pids_mut()
            .get_or_insert_default()
            .set_limit(limit(word));
    }
    merged
}

/// It follows the guest's size, not the limit: a guest may touch all of its RAM.
fn host_memory(asked: LinuxMemory, size: Size) -> LinuxMemory {
    let limit = (size.host_memory_mib() << 20).cast_signed();
    // `swap` is the limit on memory and swap together.
    let swap = asked.swap().map(|sum| match asked.limit() {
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
