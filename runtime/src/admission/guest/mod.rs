//! From a spec to what the host and the guest each have to do. Nothing here changes anything.

mod devices;
pub mod files;
mod labels;
mod refusals;

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{
    LinuxNamespaceType, Mount, PosixRlimitBuilder, PosixRlimitType, Process, Spec,
};
use runtier_container::namespaces::name_of;
use runtier_container::spec::SpecExt;
use runtier_container::spec::mount_options::MountOptions;
use runtier_protocol::{CONTAINERS, SHARE};
use rustix::process::{Resource, getrlimit};

pub use labels::without_labels;
pub use refusals::{check_io, check_options};

use super::place::Role;
use crate::host::host_size;
use crate::model::guest_error::Result;
use crate::model::{self, BackendKind, Bounds, Layout, Tier, VmConfig, limits};
use files::Source;

#[derive(Clone)]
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
        let plan = Self {
            spec,
            sources,
            shared_memory,
        };
        // Podman lists the same mounts in another order each time, and a saved guest knows them by number.
        Ok(plan.with_sources_by(|at| Some(at.to_owned())))
    }

    /// With the sources in the order that a saved guest has them in.
    pub fn following(self, saved: Option<&Layout>) -> Self {
        match saved {
            Some(saved) => self.with_sources_by(|at| index_of(saved.source_of(at)?)),
            None => self,
        }
    }

    /// Orders them by the least `rank` of the places where each is bound. The root stays first.
    fn with_sources_by<R: Ord>(mut self, rank: impl Fn(&Path) -> Option<R>) -> Self {
        let index = |mount: &Mount| {
            index_of(
                mount
                    .source()
                    .as_deref()
                    .filter(|_| MountOptions::of(mount).is_bind())?,
            )
        };
        let mut ranks: Vec<_> = self.sources.iter().map(|_| None).collect();
        for mount in self.spec.mount_list() {
            if let Some(least) = index(mount).and_then(|it| ranks.get_mut(it)) {
                *least = least
                    .take()
                    .into_iter()
                    .chain(rank(mount.destination()))
                    .min();
            }
        }
        let mut sources: Vec<_> = self.sources.into_iter().enumerate().collect();
        sources[1..].sort_by_key(|(old, _)| &ranks[*old]);
        let new: HashMap<_, _> = (sources.iter().map(|(old, _)| *old).zip(0_usize..)).collect();
        for mount in self.spec.mounts_mut().iter_mut().flatten() {
            if let Some(new) = index(mount).and_then(|old| new.get(&old)) {
                mount.set_source(Some(Path::new(SHARE).join(new.to_string())));
            }
        }
        self.sources = sources.into_iter().map(|(_, source)| source).collect();
        self
    }

    pub fn layout(&self) -> Layout {
        Layout::of(&self.spec)
    }
}

/// A plan, and what it has assumed.
pub(super) struct Planned {
    pub plan: Plan,
    pub has_disk: bool,
}

/// Fails on a spec that asks for what no guest can have.
pub(super) fn check(
    tier: Tier,
    spec: &mut Spec,
    role: &Role,
    config: &VmConfig,
) -> model::Result<Planned> {
    let is_sized = matches!(tier.backend(), BackendKind::Vm) && role.sandbox_id().is_none();
    let has_disk = is_sized && Bounds::of(spec, config, host_size())?.disk_mib.is_some();
    // The plan would copy it only to leave it out, and it is most of a spec.
    let profile = (spec.linux_mut().as_mut()).and_then(|it| it.seccomp_mut().take());
    let plan = Plan::of(tier, spec, role, has_disk);
    if let Some(linux) = spec.linux_mut() {
        linux.set_seccomp(profile);
    }
    Ok(plan.map(|plan| Planned { plan, has_disk })?)
}

fn index_of(source: &Path) -> Option<usize> {
    source.strip_prefix(SHARE).ok()?.to_str()?.parse().ok()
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
