//! The mounts that come from the host. An image names each by its place in the spec.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{LinuxNamespaceType as Kind, Mount, Spec};
use rust_criu::rust_criu_protobuf::rpc::Ext_mount_map;
use rustix::fs::{AtFlags, StatxAttributes, StatxFlags, fstat, statx};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

use super::request::text;
use crate::cgroup::{CGROUP_ROOT, Cgroup};
use crate::mountinfo::MountEntry;
use crate::rootfs::{Node, Root, devices_of};
use crate::spec::SpecExt;
use crate::spec::mount_options::MountOptions;
use crate::{Context, Error, Result};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bind {
    /// As the spec has it.
    destination: PathBuf,
    /// For a mount that a recursive bind brought along, its path below both ends.
    below: PathBuf,
    /// In the container, with links resolved.
    point: PathBuf,
}

/// Each destination that may be bound, with its source. Of two at one place the later counts.
fn sources(spec: &Spec, cgroup: &Cgroup) -> Vec<(PathBuf, PathBuf)> {
    // A user namespace borrows the host's nodes.
    let devices = devices_of(spec).into_iter();
    let mut all: Vec<_> = (devices.map(|it| (it.path().clone(), it.path().clone()))).collect();
    for mount in spec.mount_list() {
        let destination = mount.destination();
        let mut add = |place: PathBuf, source: &Path| {
            all.retain(|it| it.0 != place);
            all.push((place, source.into()));
        };
        if let Some(source) = bound_source(mount) {
            add(destination.clone(), source);
        } else if mount.typ().as_deref() != Some("cgroup") {
            continue;
        } else if cgroup.is_unified() {
            let own = (cgroup.dir("")).filter(|_| spec.creates_namespace(Kind::Cgroup));
            add(destination.clone(), own.unwrap_or(CGROUP_ROOT.as_ref()));
        } else {
            for hierarchy in cgroup.hierarchies() {
                let name = hierarchy.mount.file_name().unwrap_or_default();
                add(destination.join(name), &hierarchy.dir);
            }
        }
    }
    all
}

fn bound_source(mount: &Mount) -> Option<&Path> {
    let options = MountOptions::of(mount);
    let is_bound = options.is_bind() && options.flags & libc::MS_REMOUNT == 0;
    mount.source().as_deref().filter(|_| is_bound)
}

/// `table` is that of the container's process `pid`.
pub fn find(spec: &Spec, cgroup: &Cgroup, pid: Pid, table: &[MountEntry]) -> Result<Vec<Bind>> {
    let root = Root::open(format!("/proc/{pid}/root").as_ref())?;
    let mut tops = Vec::new();
    for (destination, source) in sources(spec, cgroup) {
        if let Some(top) = mounted_at(&root, &destination, table) {
            tops.push((destination, source, top));
        }
    }
    let mut binds: Vec<Bind> = Vec::new();
    for entry in table {
        let around = tops
            .iter()
            .filter(|it| entry.point.starts_with(&it.2.point));
        let Some((destination, source, top)) = around.max_by_key(|it| &it.2.point) else {
            continue;
        };
        let below = entry.point.strip_prefix(&top.point).unwrap_or(&entry.point);
        let is_top = entry.point == top.point;
        if !is_top && !is_same_file(&root, &entry.point, &source.join(below)) {
            continue;
        }
        // CRIU goes by the mount point, so it would put the source in place of a mask.
        let differs = |it: &&MountEntry| (&it.device, &it.root) != (&entry.device, &entry.root);
        if (table.iter().filter(differs)).any(|it| it.point == entry.point) {
            return Err(Error::Refused(format!(
                "CRIU cannot save {:?}, where a mount from the host and another are stacked",
                entry.point
            )));
        }
        if binds.iter().all(|it| it.point != entry.point) {
            binds.push(Bind {
                destination: destination.clone(),
                below: below.into(),
                point: entry.point.clone(),
            });
        }
    }
    Ok(binds)
}

fn mounted_at<'a>(root: &Root, path: &Path, table: &'a [MountEntry]) -> Option<&'a MountEntry> {
    let file = root.find(path).ok()?;
    let stat = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::MNT_ID).ok()?;
    let is_top = stat.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
    (table.iter()).find(|it| is_top && it.id == stat.stx_mnt_id && it.point.parent().is_some())
}

fn is_same_file(root: &Root, inside: &Path, outside: &Path) -> bool {
    let inside = root.find(inside).ok().and_then(|file| fstat(file).ok());
    (inside.zip(outside.symlink_metadata().ok()))
        .is_some_and(|(one, other)| (one.st_dev, one.st_ino) == (other.dev(), other.ino()))
}

fn pair(key: String, value: String) -> Ext_mount_map {
    Ext_mount_map {
        key: Some(key),
        val: Some(value),
        ..Default::default()
    }
}

/// A path could hold the characters that CRIU splits its options at.
fn name(index: usize) -> String {
    format!("bind-{index}")
}

pub fn for_dump(binds: &[Bind]) -> Result<Vec<Ext_mount_map>> {
    let each = |(index, bind): (_, &Bind)| Ok(pair(text(&bind.point)?, name(index)));
    binds.iter().enumerate().map(each).collect()
}

pub fn for_restore(binds: &[Bind], spec: &Spec, cgroup: &Cgroup) -> Result<Vec<Ext_mount_map>> {
    let sources = sources(spec, cgroup);
    let each = |(index, bind): (_, &Bind)| {
        let Some((_, source)) = sources.iter().find(|it| it.0 == bind.destination) else {
            return Err(Error::Refused(format!(
                "the checkpoint has a mount from the host at {:?}, and the bundle has none",
                bind.destination
            )));
        };
        let source: PathBuf = source.iter().chain(&bind.below).collect();
        (source.metadata()).with_action(|| format!("stat {}", source.display()))?;
        Ok(pair(name(index), text(&source)?))
    };
    binds.iter().enumerate().map(each).collect()
}

/// CRIU expects the mount points, which a new copy of the image lacks. Those on a tmpfs come back
/// with its contents.
pub fn make_points(spec: &Spec) -> Result<()> {
    let mounts = spec.mount_list();
    let absolute = |mount: &Mount| Path::new("/").join(mount.destination());
    for (index, mount) in mounts.iter().enumerate() {
        let place = absolute(mount);
        let (holder, inside) = (mounts[..index].iter().rev())
            .find_map(|it| Some((bound_source(it), place.strip_prefix(absolute(it)).ok()?)))
            .unwrap_or((Some(spec.rootfs()?), &place));
        let node = match bound_source(mount) {
            Some(source) if !source.is_dir() => Node::File,
            _ => Node::Directory,
        };
        // If it is really missing, CRIU says so.
        let _ = holder.map(|dir| Root::open(dir)?.ensure(inside, node));
    }
    Ok(())
}
