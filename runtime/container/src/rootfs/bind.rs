//! Bind mounts. Each is finished while detached, so it is never visible with the wrong flags.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use oci_spec::runtime::{LinuxNamespaceType as Kind, Spec};
use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use rustix::process::Pid;

use crate::namespaces::{self, Namespace};
use crate::spec::SpecExt;
use crate::spec::mount_options::{MountOptions, Reach};
use crate::sys::MountChange;
use crate::{Context, Error, Result};

/// A detached copy of the mount at `path` below `dir`; an empty path means `dir` itself.
pub fn clone_tree(
    dir: impl AsFd,
    path: impl AsRef<Path>,
    recursive: bool,
) -> rustix::io::Result<OwnedFd> {
    let mut flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    flags.set(OpenTreeFlags::AT_RECURSIVE, recursive);
    open_tree(dir, path.as_ref(), flags)
}

/// Puts a detached mount on `target`.
pub fn attach(mount: impl AsFd, target: impl AsFd) -> rustix::io::Result<()> {
    let flags = MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_T_EMPTY_PATH;
    move_mount(mount, "", target, "", flags)
}

pub(super) fn clone_source(source: &Path, options: &MountOptions) -> Result<OwnedFd> {
    clone_tree(CWD, source, options.is_recursive())
        .with_action(|| format!("stat {}", source.display()))
}

/// Opens a bind source for process `pid`, which lacks the privilege to reach it or to map its ids.
pub(crate) fn open_source_for(pid: Pid, spec: &Spec, index: usize) -> Result<OwnedFd> {
    let mount = spec.mount_list().get(index);
    let Some((mount, source)) = mount.and_then(|mount| Some((mount, mount.source().as_ref()?)))
    else {
        return Err(Error::Refused(format!("mount {index} has no source")));
    };
    let options = MountOptions::of(mount);
    // The source may lie in an earlier mount, which only the container's namespace has.
    let tree = namespaces::run_inside(&Namespace::of(pid, Kind::Mount)?, || {
        clone_source(source, &options).map(Some)
    })?;
    let tree = tree
        .ok_or(Errno::BADF)
        .action("receive the mount's source")?;
    if let Some(reach) = options.idmap {
        let users = match (mount.uid_mappings(), mount.gid_mappings()) {
            (Some(uids), Some(gids)) => namespaces::with_maps(uids, gids)?,
            _ => Namespace::of(pid, Kind::User)?,
        };
        let change = MountChange::mapping_ids(&users);
        change.apply(&tree, reach == Reach::Tree).with_action(|| {
            format!(
                "map the ids of {} (does its file system support that?)",
                source.display()
            )
        })?;
    }
    Ok(tree)
}

/// With no flag among its options, a bind keeps its source's. With any, it gets exactly those,
/// as under runc, and also keeps the ones that a user namespace may not lift.
pub(super) fn set_flags(tree: impl AsFd, asked: MountChange) -> io::Result<()> {
    if asked == MountChange::default() {
        return Ok(());
    }
    let restrictions = libc::MOUNT_ATTR_RDONLY
        | libc::MOUNT_ATTR_NOSUID
        | libc::MOUNT_ATTR_NODEV
        | libc::MOUNT_ATTR_NOEXEC
        | libc::MOUNT_ATTR_NOSYMFOLLOW;
    let exact = MountChange {
        clear: asked.clear | restrictions & !asked.set,
        ..asked
    };
    match exact.apply(&tree, false) {
        Err(error) if error.raw_os_error() == Some(libc::EPERM) => asked.apply(&tree, false),
        other => other,
    }
}
