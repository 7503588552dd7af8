//! Specs that ask for too much. Loosened rules are filtered out by the caller.

use std::path::Path;

use oci_spec::runtime::{Capability, Linux, LinuxDeviceCgroup, LinuxDeviceType, Mount, Spec};
use runtier_container::cgroup::{CGROUP_ROOT, is_always_allowed};
use runtier_container::spec::SpecExt;
use runtier_container::spec::mount_options::{MountOptions, propagation};

use super::tighten::{CAPABILITY_SETS, capability_list, opens_console};
use crate::host::kernel_files;
use crate::host_rules::{Facts, is_writable, user_namespace};
use crate::model::{Finding, Rule};

/// A workload that asks for one of these expects power over the host, so dropping it would mislead.
const ADMIN_CAPABILITIES: [Capability; 15] = [
    Capability::AuditControl,
    Capability::Bpf,
    Capability::CheckpointRestore,
    Capability::DacReadSearch,
    Capability::MacAdmin,
    Capability::MacOverride,
    Capability::NetAdmin,
    Capability::Perfmon,
    Capability::SysAdmin,
    Capability::SysBoot,
    Capability::SysModule,
    Capability::SysPtrace,
    Capability::SysRawio,
    Capability::SysTime,
    Capability::Syslog,
];

/// What matters only on the host's own kernel.
pub fn refusals(spec: &Spec, facts: &Facts) -> Vec<Finding> {
    let mounts = spec.mount_list().iter().enumerate();
    let mounts = mounts.filter_map(|(index, mount)| {
        let (rule, detail) = new_mount(mount)?;
        Some(Finding::new(rule, format!("mounts[{index}]"), detail))
    });
    (capabilities(spec).into_iter())
        .chain(devices(spec))
        .chain(mounts)
        .chain(shared_mounts(spec))
        .chain(user_namespace(spec, &facts.host_namespaces))
        .collect()
}

fn capabilities(spec: &Spec) -> Option<Finding> {
    let sets = spec.process().as_ref()?.capabilities().as_ref()?;
    CAPABILITY_SETS.into_iter().find_map(|(name, get, _)| {
        let set = get(sets).as_ref()?;
        let asked = capability_list(ADMIN_CAPABILITIES.iter().filter(|one| set.contains(one)))?;
        let field = format!("process.capabilities.{name}");
        Some(Finding::new(
            Rule::AdminCapabilities,
            field,
            format!("asks for {asked}"),
        ))
    })
}

fn devices(spec: &Spec) -> Vec<Finding> {
    let rules = spec.resources().and_then(|all| all.devices().as_ref());
    let mut found = Vec::new();
    for (index, rule) in rules.into_iter().flatten().enumerate() {
        let field = format!("linux.resources.devices[{index}]");
        found.extend(device_rule(rule).map(|(rule, detail)| Finding::new(rule, field, detail)));
    }
    for (index, node) in spec.linux_list(Linux::devices).iter().enumerate() {
        if !is_standard_device(node.typ(), node.major(), Some(node.minor())) {
            let field = format!("linux.devices[{index}]");
            let detail = format!("is the host's device {}:{}", node.major(), node.minor());
            found.push(Finding::new(Rule::HostDevices, field, detail));
        }
    }
    if (spec.linux_field(Linux::net_devices)).is_some_and(|devices| !devices.is_empty()) {
        let detail = "takes network interfaces from the host";
        found.push(Finding::new(Rule::HostDevices, "linux.netDevices", detail));
    }
    found
}

fn device_rule(rule: &LinuxDeviceCgroup) -> Option<(Rule, String)> {
    let opens = (rule.access().as_ref()).is_none_or(|access| access.contains(['r', 'w']));
    if !rule.allow() || !opens || opens_console(rule) {
        return None;
    }
    let Some(major) = rule.major().filter(|major| *major != -1) else {
        return Some((Rule::AllDevices, "allows devices of any driver".into()));
    };
    let kind = rule.typ().unwrap_or(LinuxDeviceType::A);
    (!is_standard_device(kind, major, rule.minor())).then(|| {
        let detail = format!("allows the host's device {rule}");
        (Rule::HostDevices, detail)
    })
}

fn is_standard_device(kind: LinuxDeviceType, major: i64, minor: Option<i64>) -> bool {
    match kind {
        LinuxDeviceType::P => true,
        LinuxDeviceType::A | LinuxDeviceType::B => false,
        LinuxDeviceType::C | LinuxDeviceType::U => is_always_allowed(major, minor),
    }
}

fn new_mount(mount: &Mount) -> Option<(Rule, String)> {
    let options = MountOptions::of(mount);
    // It could lift `ro`, or change a superblock that the host uses too.
    if options.flags & libc::MS_REMOUNT != 0 {
        return Some((Rule::MountTypes, "is a remount".into()));
    }
    if options.is_bind() {
        return None;
    }
    let kind = mount.typ().as_deref().unwrap_or_default();
    let usual = match kind {
        "tmpfs" | "devpts" | "mqueue" => return None,
        "proc" => "/proc",
        "sysfs" => "/sys",
        "cgroup" | "cgroup2" => CGROUP_ROOT,
        _ if kernel_files::is_type(kind) => {
            return Some((Rule::KernelFiles, format!("mounts the kernel's {kind}")));
        }
        // A disk, or an overlay whose layers are the host's folders, would bypass the rules on binds.
        _ => return Some((Rule::MountTypes, format!("has the type {kind:?}"))),
    };
    let detail = if mount.destination() != Path::new(usual) {
        format!("mounts {kind} away from {usual}, where no mask covers it")
    } else if kind != "proc" && is_writable(&options) {
        format!("mounts {kind} writable")
    } else {
        return None;
    };
    Some((Rule::KernelFiles, detail))
}

fn shared_mounts(spec: &Spec) -> Option<Finding> {
    let (flag, _) = propagation(spec.linux_field(Linux::rootfs_propagation)?)?;
    let detail = "lets the container's mounts appear on the host";
    (flag == libc::MS_SHARED)
        .then(|| Finding::new(Rule::SharedMounts, "linux.rootfsPropagation", detail))
}
