//! The container's files, as the root of the process that stands for it on the host.
//!
//! `podman cp` and `nerdctl cp` go by that process's mount namespace or root, and would otherwise
//! copy the jail. What is mounted only in the guest is empty and read-only here.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use runtier_container::rootfs::{Node, Root, attach, clone_tree};
use runtier_container::spec::SpecExt;
use runtier_container::spec::mount_options::MountOptions;
use runtier_container::sys::{self, MountChange};
use runtier_container::{Context, Result};
use runtier_protocol::SHARE;
use rustix::fs::{CWD, Mode, mkdirat};
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MountPropagationFlags, fsconfig_create, fsmount,
    fsopen, mount_change,
};
use rustix::process::{chroot, fchdir};

use crate::admission::guest::Plan;

/// Each mount's place, with its entry in the share if it has one.
pub struct View(Vec<(PathBuf, Option<(PathBuf, Node)>)>);

impl View {
    pub fn of(plan: &Plan) -> Self {
        let mounts = plan.spec.mount_list().iter().filter_map(|mount| {
            let source = mount.source().clone().unwrap_or_default();
            let is_bind = MountOptions::of(mount).is_bind();
            let index = source.strip_prefix(SHARE).ok().filter(|_| is_bind);
            let index = index.and_then(|index| index.to_str()?.parse::<usize>().ok());
            let shared = index.map(|index| (source.clone(), plan.sources[index].node));
            let is_device = is_bind && source.starts_with("/dev");
            (!is_device).then(|| (mount.destination().clone(), shared))
        });
        Self(mounts.collect())
    }

    /// Moves the calling thread there from the jail. It must not use any path afterwards, since the
    /// guest can write to its root. Every source is in the view, so its mounts can still be judged.
    pub fn show(&self) -> Result<()> {
        sys::unshare(libc::CLONE_NEWNS.cast_unsigned()).action("create a mount namespace")?;
        let downstream = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
        mount_change("/", downstream).action("keep mounts from the VMM")?;
        let copy = |path: &Path| clone_tree(CWD, path, true).action("copy a mount");
        // Whoever joins the namespace starts at the topmost mount on `/`.
        let jail = Root::open("/".as_ref())?;
        let (folders, root) = (new_tmpfs(), copy(&Path::new(SHARE).join("0"))?);
        let folders = folders.action("mount a tmpfs")?;
        (attach(&folders, &jail).and_then(|()| attach(&root, &folders)))
            .action("mount the root")?;

        let (root, mut empty) = (Root::from(root), Vec::new());
        for (index, (at, shared)) in self.0.iter().enumerate() {
            let action = || format!("error mounting to rootfs at {at:?}");
            if let Some((entry, node)) = shared {
                attach(copy(entry)?, root.ensure(at, *node)?).with_action(action)?;
                continue;
            }
            let name = index.to_string();
            let folder = mkdirat(&folders, &name, Mode::from_raw_mode(0o755))
                .and_then(|()| clone_tree(&folders, &name, false))
                .with_action(action)?;
            attach(&folder, root.ensure(at, Node::Directory)?).with_action(action)?;
            empty.push(folder);
        }
        let read_only = MountChange::setting(libc::MOUNT_ATTR_RDONLY);
        (empty.iter().try_for_each(|it| read_only.apply(it, false)))
            .action("make a mount read-only")?;
        (fchdir(&root).and_then(|()| chroot("."))).action("enter the container's root")
    }
}

fn new_tmpfs() -> rustix::io::Result<OwnedFd> {
    let system = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    fsconfig_create(&system)?;
    let flags = MountAttrFlags::MOUNT_ATTR_NODEV | MountAttrFlags::MOUNT_ATTR_NOSUID;
    fsmount(system, FsMountFlags::FSMOUNT_CLOEXEC, flags)
}
