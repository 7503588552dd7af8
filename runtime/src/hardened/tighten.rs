//! The changes to the spec.

use std::collections::BTreeSet;

use oci_spec::runtime::{
    Capabilities, Capability, LinuxCapabilities, LinuxDeviceCgroup, LinuxDeviceType, LinuxPids,
    LinuxResources, PosixRlimit, PosixRlimitBuilder, PosixRlimitType, Process, Spec,
};

use super::filter;
use crate::host_rules::{Facts, source_field};
use crate::model::{Finding, HardenedConfig, Rule};

/// Docker's default set, less NET_RAW and MKNOD.
const KEPT_CAPABILITIES: [Capability; 12] = [
    Capability::AuditWrite,
    Capability::Chown,
    Capability::DacOverride,
    Capability::Fowner,
    Capability::Fsetid,
    Capability::Kill,
    Capability::NetBindService,
    Capability::Setfcap,
    Capability::Setgid,
    Capability::Setpcap,
    Capability::Setuid,
    Capability::SysChroot,
];
/// The kernel's memory, addresses and build, other tenants' activity, and the firmware.
const MASKED: &str = "/proc/acpi /proc/asound /proc/config.gz /proc/interrupts /proc/iomem
    /proc/ioports /proc/kallsyms /proc/kcore /proc/key-users /proc/keys /proc/kmsg
    /proc/kpagecgroup /proc/kpagecount /proc/kpageflags /proc/latency_stats /proc/modules
    /proc/pagetypeinfo /proc/sched_debug /proc/scsi /proc/slabinfo /proc/timer_list
    /proc/timer_stats /proc/vmallocinfo /sys/devices/virtual/dmi /sys/devices/virtual/powercap
    /sys/firmware /sys/fs/selinux /sys/kernel/btf /sys/kernel/notes /sys/kernel/slab";
/// Root can write much of these with no capability at all, `core_pattern` for one.
const READ_ONLY: &str = "/proc/bus /proc/driver /proc/dynamic_debug /proc/fs /proc/irq /proc/mtrr
    /proc/sys /proc/sysrq-trigger";
pub const PIDS_FILE: &str = "pids.max";

type Get = fn(&LinuxCapabilities) -> &Option<Capabilities>;
type Set = fn(&mut LinuxCapabilities, Option<Capabilities>) -> &mut LinuxCapabilities;
pub const CAPABILITY_SETS: [(&str, Get, Set); 5] = {
    type Sets = LinuxCapabilities;
    [
        ("bounding", Sets::bounding, Sets::set_bounding),
        ("effective", Sets::effective, Sets::set_effective),
        ("permitted", Sets::permitted, Sets::set_permitted),
        ("inheritable", Sets::inheritable, Sets::set_inheritable),
        ("ambient", Sets::ambient, Sets::set_ambient),
    ]
};

pub fn apply(spec: &mut Spec, facts: &Facts, settings: &HardenedConfig) -> Vec<Finding> {
    let mut changes = Vec::new();
    let mut step = |rule, field: &str, change: &mut dyn FnMut() -> Option<String>| {
        let detail = settings.enforces(rule).then(change).flatten();
        changes.extend(detail.map(|detail| Finding::new(rule, field, detail)));
    };
    let pids = settings.pids_limit.get();
    if let Some(process) = spec.process_mut() {
        step(Rule::NoNewPrivs, "process.noNewPrivileges", &mut || {
            let before = process.no_new_privileges();
            process.set_no_new_privileges(Some(true));
            (before != Some(true)).then(|| "is set".into())
        });
        step(Rule::Capabilities, "process.capabilities", &mut || {
            let dropped = retain_capabilities(process, |_, one| KEPT_CAPABILITIES.contains(one));
            capability_list(&dropped).map(|names| format!("drops {names}"))
        });
        if let Some(ceiling) = facts.nproc_without_cgroup {
            step(Rule::PidsLimit, "process.rlimits", &mut || {
                limit_processes(process, ceiling.min(pids.into()))
            });
        }
    }
    let devices = facts
        .views
        .iter()
        .filter(|view| view.writable && view.is_harmless_device());
    let devices: BTreeSet<_> = devices.map(|view| &view.field).collect();
    for (index, mount) in spec.mounts_mut().iter_mut().flatten().enumerate() {
        let field = source_field(index);
        // The device still works, but root can no longer change its mode for the whole host.
        if devices.contains(&field) {
            step(Rule::KernelFiles, &field, &mut || {
                (mount.options_mut().get_or_insert_default()).push("rro".into());
                Some("is bound read-only".into())
            });
        }
    }
    let Some(linux) = spec.linux_mut() else {
        return changes;
    };
    step(Rule::MaskedPaths, "linux.maskedPaths", &mut || {
        add_paths(linux.masked_paths_mut(), MASKED)
    });
    step(Rule::ReadOnlyPaths, "linux.readonlyPaths", &mut || {
        add_paths(linux.readonly_paths_mut(), READ_ONLY)
    });
    if facts.nproc_without_cgroup.is_none() {
        step(Rule::PidsLimit, "linux.resources.pids", &mut || {
            limit_pids(linux.resources_mut().get_or_insert_default(), pids)
        });
    }
    step(Rule::HostDevices, "linux.resources.devices", &mut || {
        let rules = linux.resources_mut().as_mut()?.devices_mut().as_mut()?;
        let dropped = rules.extract_if(.., |rule| opens_console(rule)).count();
        (dropped > 0).then(|| "no longer allows the host's console".into())
    });
    step(Rule::UserNamespaces, "linux.seccomp.syscalls", &mut || {
        filter::yield_clone3(linux.seccomp_mut().as_mut()?)
            .then(|| "the bundle's own filter answers clone3 with ENOSYS too".into())
    });
    changes
}

/// Keeps in each of the five sets what `keep` accepts for that set, and returns the rest.
pub fn retain_capabilities(
    process: &mut Process,
    keep: impl Fn(Get, &Capability) -> bool,
) -> Capabilities {
    let mut dropped = Capabilities::new();
    if let Some(mut sets) = process.capabilities().clone() {
        for (_, get, set) in CAPABILITY_SETS {
            let mut members = get(&sets).clone();
            if let Some(members) = &mut members {
                dropped.extend(members.extract_if(|one| !keep(get, one)));
            }
            set(&mut sets, members);
        }
        process.set_capabilities(Some(sets));
    }
    dropped
}

/// The names in order, unless there are none.
pub fn capability_list<'a>(all: impl IntoIterator<Item = &'a Capability>) -> Option<String> {
    let mut names: Vec<_> = all.into_iter().map(|one| format!("CAP_{one}")).collect();
    names.sort();
    (!names.is_empty()).then(|| names.join(", "))
}

/// Docker allows it to every container, and an image can bring a node for it.
pub fn opens_console(rule: &LinuxDeviceCgroup) -> bool {
    rule.allow()
        && (rule.typ(), rule.major(), rule.minor()) == (Some(LinuxDeviceType::C), Some(5), Some(1))
}

fn add_paths(list: &mut Option<Vec<String>>, paths: &str) -> Option<String> {
    let list = list.get_or_insert_default();
    let missing = paths.split_whitespace().map(String::from);
    let missing: Vec<_> = missing.filter(|path| !list.contains(path)).collect();
    let detail = (!missing.is_empty()).then(|| format!("adds {}", missing.join(" ")));
    list.extend(missing);
    detail
}

/// Whether `unified`, which overrides `pids`, asks for no limit.
pub fn lifts_pids_file(resources: &LinuxResources) -> bool {
    let value = (resources.unified().as_ref()).and_then(|files| files.get(PIDS_FILE));
    value.is_some_and(|value| value.trim().parse::<u32>().is_err())
}

fn limit_pids(resources: &mut LinuxResources, default: u32) -> Option<String> {
    let lifted = lifts_pids_file(resources);
    if let Some(files) = resources.unified_mut().as_mut().filter(|_| lifted) {
        files.remove(PIDS_FILE);
    }
    let given = resources.pids().as_ref().map(LinuxPids::limit);
    let given = given.filter(|limit| *limit > 0);
    let mut pids = LinuxPids::default();
    pids.set_limit(given.unwrap_or(default.into()));
    resources.set_pids(Some(pids));
    (lifted || given.is_none()).then(|| format!("limits the container to {} tasks", pids.limit()))
}

/// The kernel counts RLIMIT_NPROC within the user namespace that every rootless container has.
fn limit_processes(process: &mut Process, most: u64) -> Option<String> {
    let mut limits = process.rlimits().clone().unwrap_or_default();
    let given = limits.extract_if(.., |limit| limit.typ() == PosixRlimitType::RlimitNproc);
    let (soft, hard) = (given.last()).map_or((most, most), |limit| (limit.soft(), limit.hard()));
    let hard = hard.min(most);
    limits.push(rlimit(PosixRlimitType::RlimitNproc, soft, hard));
    process.set_rlimits(Some(limits));
    Some(format!(
        "sets RLIMIT_NPROC to {hard}, since there is no pids cgroup"
    ))
}

/// The soft limit comes down with the hard one.
pub fn rlimit(kind: PosixRlimitType, soft: u64, hard: u64) -> PosixRlimit {
    let limit = PosixRlimitBuilder::default().typ(kind).hard(hard);
    (limit.soft(soft.min(hard)).build()).expect("every field is set")
}
