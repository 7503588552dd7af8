//! What this runtime supports on this host, in the spec's "features" format.

use oci_spec::runtime::{LinuxNamespaceType as Kind, LinuxSeccompFilterFlag as Flag};
use runtier_container::arch::ABIS;
use runtier_container::spec::{OCI_VERSION, Stage, mount_options};
use runtier_container::{capability_names, labels, namespaces, seccomp};
use serde_json::{Value, json};

use crate::model::{Tier, annotations};

/// `floor` is the lowest tier that the caller's containers get.
pub fn features(floor: Tier) -> Value {
    let has = |kind: &Kind| !floor.lacks_namespaces().contains(kind);
    let flags = [
        Flag::SeccompFilterFlagTsync,
        Flag::SeccompFilterFlagSpecAllow,
        Flag::SeccompFilterFlagLog,
    ];
    let prefixed = |prefix: &str, names: &[&str]| -> Vec<String> {
        names.iter().map(|name| format!("{prefix}{name}")).collect()
    };
    let policies = [
        "BIND",
        "DEFAULT",
        "INTERLEAVE",
        "LOCAL",
        "PREFERRED",
        "PREFERRED_MANY",
        "WEIGHTED_INTERLEAVE",
    ];
    json!({
        "ociVersionMin": "1.0.0",
        "ociVersionMax": OCI_VERSION,
        "hooks": Stage::ALL.map(Stage::name),
        "mountOptions": mount_options::known(),
        "linux": {
            "namespaces": namespaces::supported().filter(has).collect::<Vec<_>>(),
            "capabilities": capability_names(),
            "cgroup": { "v1": true, "v2": true, "systemd": true, "systemdUser": true, "rdma": true },
            "seccomp": {
                "enabled": true,
                "actions": prefixed("SCMP_ACT_", &["ALLOW", "ERRNO", "KILL", "KILL_PROCESS", "KILL_THREAD", "LOG", "NOTIFY", "TRACE", "TRAP"]),
                "operators": prefixed("SCMP_CMP_", &["EQ", "GE", "GT", "LE", "LT", "MASKED_EQ", "NE"]),
                "archs": ABIS.iter().rev().map(|abi| abi.in_spec).collect::<Vec<_>>(),
                "knownFlags": flags,
                "supportedFlags": flags.into_iter().filter(|flag| seccomp::supports(*flag)).collect::<Vec<_>>(),
            },
            "apparmor": { "enabled": labels::apparmor_is_enabled() },
            "selinux": { "enabled": labels::selinux_is_enabled() },
            "intelRdt": { "enabled": std::path::Path::new("/sys/fs/resctrl/schemata").exists() },
            "memoryPolicy": {
                "modes": prefixed("MPOL_", &policies),
                "flags": prefixed("MPOL_F_", &["NUMA_BALANCING", "RELATIVE_NODES", "STATIC_NODES"]),
            },
            "mountExtensions": { "idmap": { "enabled": has(&Kind::User) } },
            "netDevices": { "enabled": true },
        },
        "annotations": {
            "io.github.seccomp.libseccomp.version": seccomp::library_version().unwrap_or_default(),
            "io.runtier.annotations": annotations::ALL.join(","),
            "io.runtier.version": env!("CARGO_PKG_VERSION"),
            "org.opencontainers.runc.checkpoint.enabled": "true",
        },
        "potentiallyUnsafeConfigAnnotations": ["bundle", "org.systemd.property."],
    })
}
