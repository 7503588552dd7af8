//! A mount of type `cgroup`: the container's view of its own cgroups.

use std::os::fd::OwnedFd;
use std::path::Path;

use oci_spec::runtime::{Linux, LinuxNamespaceType};
use rustix::fs::{CWD, symlinkat};
use rustix::io::Errno;

use super::bind;
use super::mounts::{Mounter, NewMount};
use super::options::MountOptions;
use super::root::Node;
use crate::cgroup::CGROUP_ROOT;
use crate::spec::SpecExt;
use crate::sys::MountChange;
use crate::{Context, Result};

pub fn mount(mounter: &Mounter<'_>, destination: &Path, options: &MountOptions) -> Result<()> {
    if mounter.cgroup.is_unified() {
        return mount_unified(mounter, destination, options);
    }
    let root = mounter.root;
    let mut folder = NewMount::of_kind("tmpfs", options.flags & !libc::MS_RDONLY, "mode=755");
    folder.label(mounter.spec.linux_field(Linux::mount_label));
    folder.mount_on(root.find(destination)?)?;
    let folder = root.find(destination)?;
    for hierarchy in mounter.cgroup.hierarchies() {
        let Some(name) = hierarchy.mount.file_name() else {
            continue;
        };
        bind_folder(
            &hierarchy.dir,
            &root.ensure(&destination.join(name), Node::Directory)?,
            options,
        )?;
        if hierarchy.controllers.len() > 1 {
            for controller in hierarchy
                .controllers
                .iter()
                .filter(|controller| name != controller.as_str())
            {
                symlinkat(name, &folder, controller)
                    .with_action(|| format!("link {controller}"))?;
            }
        }
    }
    options
        .attributes
        .apply(&folder, false)
        .action("set the flags of the cgroup folder")
}

fn mount_unified(mounter: &Mounter<'_>, destination: &Path, options: &MountOptions) -> Result<()> {
    let target = mounter.root.find(destination)?;
    let mut new = NewMount::of_kind("cgroup2", options.flags, &options.data.join(","));
    new.source = Path::new("cgroup");
    match new.mount_on(&target) {
        // A user namespace may mount it only with a cgroup namespace of its own.
        Err(error) if error.is(Errno::PERM) || error.is(Errno::BUSY) => {
            let own = mounter
                .cgroup
                .hierarchies()
                .first()
                .filter(|_| mounter.spec.creates_namespace(LinuxNamespaceType::Cgroup));
            bind_folder(
                own.map_or(Path::new(CGROUP_ROOT), |hierarchy| &hierarchy.dir),
                &target,
                options,
            )
        }
        other => other,
    }
}

fn bind_folder(folder: &Path, target: &OwnedFd, options: &MountOptions) -> Result<()> {
    let action = || format!("bind {}", folder.display());
    let tree = bind::clone_tree(CWD, folder, false).with_action(action)?;
    // The access-time mode may be locked, and does not matter here.
    MountChange::setting(options.attributes.set & !libc::MOUNT_ATTR__ATIME)
        .apply(&tree, false)
        .with_action(action)?;
    bind::attach(&tree, target).with_action(action)
}
