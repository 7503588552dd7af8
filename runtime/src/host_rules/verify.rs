//! Judges the container that was built, while its process still waits for `start`.
//!
//! A link that is swapped between the check and the mount gets past the check of paths, as in
//! CVE-2021-30465. It cannot change what the kernel then says is mounted. In the vm tier the process
//! is the supervisor, whose mounts are the guest's share.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use oci_spec::runtime::LinuxNamespaceType as Kind;
use runtier_container::cgroup::CGROUP_ROOT;
use runtier_container::namespaces::name_of;
use runtier_container::spec::SpecExt;
use runtier_container::{Context, ProcessHandle};

use super::exposure::{self, View};
use super::facts::{Facts, NAMESPACES, is_host_namespace};
use super::mount_table::{MountTable, Mounted};
use super::places::Places;
use super::{guarded, namespaces};
use crate::model::{Error, Finding, HardenedConfig, Result, Rule};
use crate::state::Container;

pub fn verify(container: &Container, facts: &Facts, settings: &HardenedConfig) -> Result<()> {
    let process = container.process()?.ok_or(Error::NotRunning)?;
    let mut refusals = joined_namespaces(container, &process, settings)?;

    // The runtime binds the folder of the notify socket and the trusted certificates from here.
    let (own_folder, _) = Places::new(&facts.host_mounts).of(container.dir())?;
    let mounts = MountTable::of(process.pid())?.mounts.into_iter();
    let judged = (facts.views.iter()).map(|it| (&*it.place.device, &*it.place.path, it.writable));
    let judged: HashSet<_> = judged.collect();
    let views: Vec<_> = mounts
        .filter(|mount| !was_judged(mount, &judged) && !is_runtimes_own(mount, facts))
        .filter(|mount| mount.writable || !own_folder.contains(&mount.place))
        .map(view_of)
        .collect();
    refusals.extend(exposure::refusals(&views, &facts.guarded));
    // Only while the process lives is its pid sure to have been its own.
    if process.has_exited()? {
        return Err(Error::NotRunning);
    }
    settings
        .enforce(refusals)
        .map_err(|refusals| Error::refused(container.tier(), refusals))
}

/// Whether a live container's mounts leave these files out, before a policy makes secrets of them.
pub fn keeps_secrets(container: &Container, files: &[PathBuf]) -> Result<()> {
    let Some(process) = container.process()? else {
        return Ok(());
    };
    let table = MountTable::of("self")?;
    let guarded = guarded::each(&mut Places::new(&table), Rule::Secrets, files.into(), true)?;
    let views: Vec<_> = MountTable::of(process.pid())?
        .mounts
        .into_iter()
        .map(view_of)
        .collect();
    let mut refusals = exposure::refusals(&views, &guarded);
    refusals.retain(|refusal| refusal.rule == Rule::Secrets);
    if refusals.is_empty() {
        Ok(())
    } else {
        Err(Error::refused(container.tier(), refusals))
    }
}

fn view_of(mount: Mounted) -> View {
    View {
        field: format!("the mount at {}", mount.point.display()),
        place: mount.place,
        inode: None,
        kind: mount.kind,
        writable: mount.writable,
    }
}

fn joined_namespaces(
    container: &Container,
    process: &ProcessHandle,
    settings: &HardenedConfig,
) -> Result<Vec<Finding>> {
    let own = Path::new("/proc").join(process.pid().to_string());
    let spec = container.spec();
    // A guest makes its own user namespace, from the maps in the spec.
    let is_made = |kind| kind == Kind::User && container.tier().has_own_kernel();
    let joins =
        |kind| spec.namespace(kind).is_some() && !spec.creates_namespace(kind) && !is_made(kind);
    let mut shared = Vec::new();
    for kind in NAMESPACES {
        if joins(kind) && is_host_namespace(&own.join("ns").join(name_of(kind)), kind)? {
            shared.push(kind);
        }
    }
    let mut refusals = namespaces::host_namespaces(spec, &shared);
    // The maps of a joined namespace are not the spec's to state.
    if joins(Kind::User) && settings.enforces(Rule::RequireUserNamespace) {
        for kind in ["uid", "gid"] {
            let map = std::fs::read_to_string(own.join(format!("{kind}_map")))
                .with_action(|| format!("read the {kind} mappings"))?;
            if (map.lines()).any(|range| range.split_whitespace().nth(1) == Some("0")) {
                refusals.push(namespaces::maps_host_root(kind));
            }
        }
        refusals.extend(namespaces::user_namespace(spec, &shared));
    }
    Ok(refusals)
}

/// Whether it shows no more than a source that was accepted.
fn was_judged(mount: &Mounted, judged: &HashSet<(&str, &Path, bool)>) -> bool {
    let has = |path, writable| judged.contains(&(&mount.place.device, path, writable));
    (mount.place.path.ancestors()).any(|path| has(path, true) || has(path, mount.writable))
}

/// Whether it is one of the kernel's file systems just as every container gets it.
fn is_runtimes_own(mount: &Mounted, facts: &Facts) -> bool {
    let inside = &mount.place.path;
    let in_place = |top| (mount.point.strip_prefix(top).ok()) == inside.strip_prefix("/").ok();
    let fresh =
        || (facts.host_mounts.mounts.iter()).all(|it| it.place.device != mount.place.device);
    match mount.kind.as_str() {
        "proc" => fresh() && in_place("/proc"),
        "devpts" => fresh(),
        "sysfs" => !mount.writable && in_place("/sys"),
        "cgroup" | "cgroup2" => !mount.writable && mount.point.starts_with(CGROUP_ROOT),
        // A user namespace borrows the host's nodes, and masks files with its /dev/null.
        "devtmpfs" => inside == Path::new("/null") || inside.parent().is_some() && in_place("/dev"),
        _ => false,
    }
}
