//! AppArmor and SELinux, of which a guest has neither.
//!
//! An engine's own label keeps a container from the host and from its neighbours, as the jail does.
//! Any other was chosen to deny something more, which would silently be allowed.

use oci_spec::runtime::Process;

use crate::model::Tier;
use crate::model::guest_error::{Result, refuse};

/// Podman and CRI-O add a version.
const ENGINE_PROFILES: [&str; 6] = [
    "unconfined",
    "docker-default",
    "nerdctl-default",
    "cri-containerd.apparmor.d",
    "containers-default",
    "crio-default",
];
const ENGINE_TYPES: [&str; 7] = [
    "container_t",
    "container_engine_t",
    "container_init_t",
    "container_kvm_t",
    "container_runtime_t",
    "spc_t",
    "unconfined_t",
];

/// An exec may always have the labels of the `first` process, which is running without them.
pub fn without_labels(tier: Tier, process: &Process, first: Option<&Process>) -> Result<Process> {
    let chosen = |label: fn(&Process) -> &Option<String>| {
        let is_new = |_: &&str| first.is_none_or(|first| label(first) != label(process));
        label(process).as_deref().filter(is_new)
    };
    if let Some(name) = chosen(Process::apparmor_profile).filter(|it| !is_engine_profile(it)) {
        return refuse(tier, format!("the AppArmor profile {name:?}"));
    }
    if let Some(label) = chosen(Process::selinux_label).filter(|it| !is_engine_label(it)) {
        return refuse(tier, format!("the SELinux label {label:?}"));
    }
    let mut process = process.clone();
    process.set_apparmor_profile(None).set_selinux_label(None);
    Ok(process)
}

fn is_engine_profile(name: &str) -> bool {
    let is_version = |rest: &str| {
        let mut characters = rest.chars();
        rest.is_empty()
            || characters.next() == Some('-') && characters.next().is_some_and(char::is_numeric)
    };
    let mut rests = (ENGINE_PROFILES.iter()).filter_map(|own| name.strip_prefix(own));
    name.is_empty() || rests.any(is_version)
}

fn is_engine_label(label: &str) -> bool {
    label.is_empty() || (label.split(':').nth(2)).is_some_and(|kind| ENGINE_TYPES.contains(&kind))
}
