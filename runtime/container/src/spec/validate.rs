//! What a spec must satisfy before anything is built from it.

use std::collections::HashSet;

use libcontainer::validator::Validator;
use oci_spec::runtime::{Linux, LinuxNamespaceType, Process, Spec};

use super::SpecExt;
use super::Stage;
use crate::spec::mount_options::{MountOptions, propagation};
use crate::{Error, Result};

/// For lists whose entries each cost the kernel work, some of it in proportion to the entries before.
const MAX_MOUNTS_OR_DEVICES: usize = 8192;
/// A filter cannot have more instructions, and libseccomp would take minutes to find that out.
const MAX_SECCOMP_CONDITIONS: usize = 4096;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Result<()> {
    if holds {
        Ok(())
    } else {
        Err(Error::Spec(otherwise()))
    }
}

/// The spec is left as it was. Where libcontainer has a check too, ours has runc's wording.
pub fn validate(spec: &mut Spec) -> Result<()> {
    validate_counts(spec)?;
    validate_process(spec.first_process()?)?;
    validate_namespaces(spec)?;
    // libcontainer refuses every id-mapped mount, so it does not get to see the mounts.
    let mounts = spec.mounts_mut().take();
    let verdict = Validator::validate_spec(spec, false);
    spec.set_mounts(mounts);
    verdict.map_err(|error| Error::Spec(error.to_string()))?;
    validate_mounts(spec)?;
    for stage in Stage::ALL {
        let positive = stage
            .hooks(spec)
            .iter()
            .all(|hook| hook.timeout().is_none_or(|seconds| seconds > 0));
        require(positive, || {
            format!("hooks.{}: timeout must be greater than zero", stage.name())
        })?;
    }
    for key in spec
        .linux_field(Linux::sysctl)
        .into_iter()
        .flat_map(|sysctl| sysctl.keys())
    {
        // `net.../kernel/core_pattern` would pass for a key of the network namespace.
        require(!key.split(['.', '/']).any(str::is_empty), || {
            format!("sysctl {key:?} has an empty part")
        })?;
    }
    Ok(())
}

fn validate_counts(spec: &Spec) -> Result<()> {
    let at_most = |limit: usize, what: &str, count: usize| {
        require(count <= limit, || {
            format!("{count} {what} are more than the limit of {limit}")
        })
    };
    let device_rules = spec.resources().and_then(|all| all.devices().as_ref());
    for (what, count) in [
        ("mounts", spec.mount_list().len()),
        ("maskedPaths", spec.linux_list(Linux::masked_paths).len()),
        (
            "readonlyPaths",
            spec.linux_list(Linux::readonly_paths).len(),
        ),
        ("devices", spec.linux_list(Linux::devices).len()),
        ("device rules", device_rules.map_or(0, Vec::len)),
    ] {
        at_most(MAX_MOUNTS_OR_DEVICES, what, count)?;
    }
    let profile = spec.linux_field(Linux::seccomp);
    let rules = profile.into_iter().flat_map(|all| all.syscalls()).flatten();
    let conditions =
        rules.map(|rule| rule.names().len() * rule.args().as_ref().map_or(0, Vec::len));
    at_most(
        MAX_SECCOMP_CONDITIONS,
        "seccomp conditions",
        conditions.sum(),
    )
}

pub fn validate_process(process: &Process) -> Result<()> {
    require(process.cwd().is_absolute(), || {
        "Cwd must be an absolute path".into()
    })?;
    let args = process.args().as_deref().unwrap_or_default();
    require(!args.is_empty(), || "args must not be empty".into())?;
    require(!args.iter().any(|arg| arg.contains('\0')), || {
        "args must not contain a nul byte".into()
    })?;
    for entry in process.env().iter().flatten() {
        let name = entry.split('=').next().unwrap_or_default();
        let valid = entry.contains('=') && !name.is_empty() && !entry.contains('\0');
        // The value may be a secret, so only the name is shown.
        require(valid, || {
            format!(
                "invalid environment variable {name:?}: it must be NAME=value, with no nul byte"
            )
        })?;
    }
    let user = process.user();
    let mut ids = [user.uid(), user.gid()]
        .into_iter()
        .chain(user.additional_gids().iter().flatten().copied());
    // To setresuid, -1 means "stay root".
    require(ids.all(|id| id != u32::MAX), || {
        format!("process.user: {} is not a valid id", u32::MAX)
    })
}

fn validate_namespaces(spec: &Spec) -> Result<()> {
    let mut seen = HashSet::new();
    for namespace in spec.linux_list(Linux::namespaces) {
        require(seen.insert(namespace.typ()), || {
            format!(
                "malformed spec file: duplicated ns {:?}",
                namespace.typ().to_string()
            )
        })?;
    }
    if spec.creates_namespace(LinuxNamespaceType::User) {
        let mapped = [Linux::uid_mappings, Linux::gid_mappings]
            .iter()
            .all(|list| !spec.linux_list(list).is_empty());
        require(mapped, || {
            "user namespaces enabled, but no namespace path to join nor mappings to apply specified"
                .into()
        })?;
    }
    let has_devices = spec
        .linux_field(Linux::net_devices)
        .is_some_and(|devices| !devices.is_empty());
    require(
        !has_devices || seen.contains(&LinuxNamespaceType::Network),
        || "unable to move network devices without a NET namespace".into(),
    )
}

fn validate_mounts(spec: &Spec) -> Result<()> {
    if let Some(name) = spec.linux_field(Linux::rootfs_propagation) {
        require(propagation(name).is_some(), || {
            format!("rootfsPropagation={name} is not supported")
        })?;
    }
    for mount in spec.mount_list() {
        let options = MountOptions::of(mount);
        let invalid =
            |reason: &str| format!("invalid mount {}: {reason}", mount.destination().display());
        require(!options.is_bind() || options.data.is_empty(), || {
            let unknown = options.data.join(",");
            invalid(&format!(
                "bind mounts cannot have any filesystem-specific options applied: {unknown}"
            ))
        })?;
        if options.idmap.is_some() {
            require(options.is_bind(), || {
                invalid("id-mapped mounts are only supported for bind-mounts")
            })?;
            let mapped = match (mount.uid_mappings(), mount.gid_mappings()) {
                (Some(_), Some(_)) => true,
                (None, None) => spec.namespace(LinuxNamespaceType::User).is_some(),
                _ => false,
            };
            require(mapped, || {
                invalid("an id-mapped mount needs uidMappings and gidMappings, or a user namespace")
            })?;
        }
    }
    Ok(())
}
