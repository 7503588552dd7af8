//! Parting from the host's mounts.

use std::path::Path;

use oci_spec::runtime::{Linux, LinuxNamespaceType, Spec};
use rustix::io::Errno;
use rustix::mount::{
    MountPropagationFlags as Propagation, UnmountFlags, mount_bind_recursive, mount_change,
    mount_move, unmount,
};
use rustix::process::{chdir, chroot, fchdir, pivot_root};

use super::root::Root;
use crate::mountinfo;
use crate::spec::SpecExt;
use crate::spec::mount_options::{Reach, propagation};
use crate::{Context, Result};

fn root_propagation(spec: &Spec) -> Option<Propagation> {
    let (flag, reach) = propagation(spec.linux_field(Linux::rootfs_propagation)?)?;
    let mut flags = Propagation::from_bits_retain(u32::try_from(flag).ok()?);
    flags.set(Propagation::REC, reach == Reach::Tree);
    Some(flags)
}

/// Stops the container's mounts from reaching the host, and makes `rootfs` a mount point.
pub fn prepare(spec: &Spec, rootfs: &Path) -> Result<()> {
    // Without a namespace of its own, the mounts are the host's, and only the rootfs is ours to change.
    if spec.namespace(LinuxNamespaceType::Mount).is_some() {
        // Only a shared root may leave volumes that propagate to the host. The rest comes after the pivot.
        let asked = root_propagation(spec).filter(|flags| {
            flags.contains(Propagation::SHARED)
                || flags.contains(Propagation::PRIVATE | Propagation::REC)
        });
        let flags = asked.unwrap_or(Propagation::DOWNSTREAM | Propagation::REC);
        mount_change("/", flags).action("set the propagation of /")?;
        if flags.contains(Propagation::SHARED) {
            // pivot_root refuses a shared parent. A folder that is no mount point gives EINVAL.
            let mut attempts = rootfs
                .ancestors()
                .map(|dir| mount_change(dir, Propagation::PRIVATE));
            attempts
                .find(|outcome| *outcome != Err(Errno::INVAL))
                .unwrap_or(Ok(()))
                .action("unshare the rootfs's parent mount")?;
        }
    }
    mount_bind_recursive(rootfs, rootfs)
        .and_then(|()| mount_change(rootfs, Propagation::DOWNSTREAM | Propagation::REC))
        .with_action(|| format!("bind the rootfs {}", rootfs.display()))
}

pub fn enter(spec: &Spec, root: &Root, no_pivot: bool) -> Result<()> {
    fchdir(root).action("enter the rootfs")?;
    if spec.namespace(LinuxNamespaceType::Mount).is_none() {
        chroot(".").action("chroot")?;
    } else if no_pivot {
        unmount_host_kernel_files(spec.rootfs()?)?;
        mount_move(".", "/")
            .and_then(|()| chroot("."))
            .action("move the rootfs to /")?;
    } else {
        return pivot_into(root);
    }
    chdir("/").action("enter the new root")
}

/// Makes `root` the root of the caller's mount namespace, and unmounts the old one.
pub fn pivot_into(root: &Root) -> Result<()> {
    let old = Root::open(Path::new("/"))?;
    // The old root ends up on top of the new one. As a slave, its unmounts stay in here.
    fchdir(root)
        .and_then(|()| pivot_root(".", "."))
        .and_then(|()| fchdir(&old))
        .and_then(|()| mount_change(".", Propagation::DOWNSTREAM | Propagation::REC))
        .and_then(|()| unmount(".", UnmountFlags::DETACH))
        .and_then(|()| chdir("/"))
        .action("pivot_root")
}

/// While an unmasked /proc or /sys stays in the namespace, a nested user namespace may mount its own.
fn unmount_host_kernel_files(rootfs: &Path) -> Result<()> {
    let mut mounts = mountinfo::read(&["proc", "sysfs"])?;
    mounts.retain(|mount| mount.root == Path::new("/") && !mount.point.starts_with(rootfs));
    for mount in mounts {
        let point = &mount.point;
        let removed = mount_change(point, Propagation::DOWNSTREAM | Propagation::REC)
            .and_then(|()| unmount(point, UnmountFlags::DETACH));
        match removed {
            Ok(()) | Err(Errno::NOENT) => {}
            // It is locked in place, so it is covered.
            Err(_) => rustix::mount::mount(
                "tmpfs",
                point,
                "tmpfs",
                rustix::mount::MountFlags::empty(),
                None,
            )
            .with_action(|| format!("cover {}", point.display()))?,
        }
    }
    Ok(())
}

pub fn set_root_propagation(spec: &Spec) -> Result<()> {
    root_propagation(spec).map_or(Ok(()), |flags| {
        mount_change("/", flags).action("set rootfsPropagation")
    })
}
