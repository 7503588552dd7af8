//! A mount of type `cgroup`: the container's view of its own cgroups.

use std::os::fd::OwnedFd;
use std::path::Path;

use oci_spec::runtime::{Linux, LinuxNamespaceType, Spec};
use rustix::fs::{CWD, symlinkat};
use rustix::io::Errno;

use super::bind;
use super::new_mount::NewMount;
use super::root::{Node, Root};
use crate::cgroup::{CGROUP_ROOT, Cgroup};
use crate::spec::SpecExt;
use crate::spec::mount_options::MountOptions;
use crate::sys::MountChange;
use crate::{Context, Result};

/// Returns the new mount.
pub fn mount(
    spec: &Spec,
    cgroup: &Cgroup,
    target: OwnedFd,
    options: &MountOptions,
) -> Result<OwnedFd> {
    if cgroup.is_unified() {
        return mount_unified(spec, cgroup, &target, options);
    }
    let mut tmpfs = NewMount::of_kind("tmpfs", options.flags & !libc::MS_RDONLY, "mode=755");
    tmpfs.label(spec.linux_field(Linux::mount_label));
    let folder = Root::from(tmpfs.mount_on(&target)?);
    for hierarchy in cgroup.hierarchies() {
        let Some(name) = hierarchy.mount.file_name() else {
            continue;
        };
        let target = folder.ensure(name.as_ref(), Node::Directory)?;
        bind_folder(&hierarchy.dir, &target, options)?;
        // Controllers that are mounted together also go by each one's own name.
        let together = hierarchy
            .controllers
            .iter()
            .filter(|_| hierarchy.controllers.len() > 1);
        for controller in together.filter(|controller| name != controller.as_str()) {
            symlinkat(name, &folder, controller).with_action(|| format!("link {controller}"))?;
        }
    }
    options
        .attributes
        .apply(&folder, false)
        .action("set the flags of the cgroup folder")?;
    folder.find(Path::new("."))
}

fn mount_unified(
    spec: &Spec,
    cgroup: &Cgroup,
    target: &OwnedFd,
    options: &MountOptions,
) -> Result<OwnedFd> {
    let mut new = NewMount::of_kind("cgroup2", options.flags, &options.data.join(","));
    new.source = Path::new("cgroup");
    match new.mount_on(target) {
        // A user namespace may mount it only with a cgroup namespace of its own.
        Err(error) if error.is(Errno::PERM) || error.is(Errno::BUSY) => {
            let private = spec.creates_namespace(LinuxNamespaceType::Cgroup);
            let own = cgroup.dir("").filter(|_| private);
            bind_folder(own.unwrap_or(Path::new(CGROUP_ROOT)), target, options)
        }
        other => other,
    }
}

fn bind_folder(folder: &Path, target: &OwnedFd, options: &MountOptions) -> Result<OwnedFd> {
    let action = || format!("bind {}", folder.display());
    let tree = bind::clone_tree(CWD, folder, false).with_action(action)?;
    // The access-time mode may be locked, and does not matter here.
    MountChange::setting(options.attributes.set & !libc::MOUNT_ATTR__ATIME)
        .apply(&tree, false)
        .with_action(action)?;
    bind::attach(&tree, target).with_action(action)?;
    Ok(tree)
}
