//! From a spec to what the host and the guest each have to do. Nothing here changes anything.

mod devices;
pub mod files;
mod labels;
mod refusals;

use std::path::PathBuf;

use oci_spec::runtime::{LinuxNamespaceType, PosixRlimitBuilder, PosixRlimitType, Process, Spec};
use runtier_container::namespaces::name_of;
use runtier_container::spec::SpecExt;
use runtier_protocol::CONTAINERS;
use rustix::process::{Resource, getrlimit};

pub use labels::without_labels;
pub use refusals::{check_io, check_options};

use super::place::Role;
use crate::host::host_size;
use crate::model::guest_error::Result;
use crate::model::{self, BackendKind, Bounds, Layout, Tier, VmConfig, limits};
use files::Source;

pub struct Plan {
    /// What the agent builds the container from.
    pub spec: Spec,
    /// The host's files, each shared under its index.
    pub sources: Vec<Source>,
    pub shared_memory: Vec<(String, u64)>,
}

impl Plan {
    pub fn of(tier: Tier, original: &Spec, role: &Role, has_disk: bool) -> Result<Self> {
        refusals::check_spec(tier, original, role)?;
        let mut spec = original.clone();
        let shared_memory = files::keep_memory_in_guest(&mut spec)?;
        let sources = files::relocate(tier, &mut spec, has_disk)?;

        let mut process = without_labels(tier, original.first_process()?, None)?;
        inherit_open_files(&mut process);
        spec.set_process(Some(process));

        // The others are the host's programs, and run there.
        if let Some(hooks) = spec.hooks_mut() {
            hooks.set_prestart(None).set_create_runtime(None);
            hooks.set_create_container(None);
            hooks.set_poststart(None).set_poststop(None);
        }
        if let Some(linux) = spec.linux_mut() {
            // The supervisor joins those that are named, and the guest makes its own.
            for namespace in linux.namespaces_mut().iter_mut().flatten() {
                namespace.set_path(shared_in_guest(role, namespace.typ()));
            }
            linux
                .set_devices(Some(devices::for_guest(tier, original)?))
                .set_resources(
                    (original.resources().map(|all| limits::for_guest(tier, all))).transpose()?,
                )
                .set_cgroups_path(None)
                .set_intel_rdt(None)
                .set_mount_label(None)
                .set_seccomp(None);
        }
        Ok(Self {
            spec,
            sources,
            shared_memory,
        })
    }

    pub fn layout(&self) -> Layout {
        Layout::of(&self.spec)
    }
}

/// Fails on a spec that asks for what no guest can have.
pub(super) fn check(tier: Tier, spec: &Spec, role: &Role, config: &VmConfig) -> model::Result<()> {
    if matches!(tier.backend(), BackendKind::Vm) && role.sandbox_id().is_none() {
        Bounds::of(spec, config, host_size())?;
    }
    Ok(Plan::of(tier, spec, role, false).map(drop)?)
}

fn shared_in_guest(role: &Role, kind: LinuxNamespaceType) -> Option<PathBuf> {
    let Role::Member(membership) = role else {
        return None;
    };
    let (_, holder) = membership.shared.iter().find(|shared| shared.0 == kind)?;
    Some(format!("{CONTAINERS}/{holder}/ns/{}", name_of(kind)).into())
}

/// Engines count on a container inheriting this limit from the runtime.
fn inherit_open_files(process: &mut Process) {
    let mut limits = process.rlimits().clone().unwrap_or_default();
    let kind = PosixRlimitType::RlimitNofile;
    if limits.iter().all(|limit| limit.typ() != kind) {
        let own = getrlimit(Resource::Nofile);
        let limit = PosixRlimitBuilder::default()
            .typ(kind)
            .soft(own.current.unwrap_or(u64::MAX))
            .hard(own.maximum.unwrap_or(u64::MAX));
        limits.push(limit.build().expect("every field is set"));
    }
    process.set_rlimits(Some(limits));
}

#[cfg(test)]
mod tests;
