//! The snapshotter's mounts, which make the bundle's `rootfs`. They run in the helper.

mod idmap;
mod overlay;

use std::ffi::CString;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use containerd_shim_protos::api;
use runtier_container::Context as _;
use runtier_container::rootfs::{Root, attach, clone_tree};
use runtier_container::spec::mount_options::{MountOptions, Reach};
use rustix::fs::CWD;
use rustix::io::Errno;
use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags};
use serde::{Deserialize, Serialize};

use idmap::IdMap;

const ROOTFS: &str = "rootfs";
/// Holds id-mapped layers for the moment in which the overlay is made of them.
const LAYERS: &str = "layers";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mount {
    kind: String,
    source: String,
    /// Inside the root that the earlier mounts have made; usually empty.
    target: String,
    options: Vec<String>,
}

impl From<&api::Mount> for Mount {
    fn from(mount: &api::Mount) -> Self {
        Self {
            kind: mount.type_.clone(),
            source: mount.source.clone(),
            target: mount.target.clone(),
            options: mount.options.clone(),
        }
    }
}

pub fn mount(bundle: &Path, mounts: &[Mount]) -> Result<()> {
    let rootfs = bundle.join(ROOTFS);
    for mount in mounts {
        let mut folder = std::fs::DirBuilder::new();
        let made = folder.recursive(true).mode(0o711).create(&rootfs);
        made.with_action(|| format!("create {}", rootfs.display()))?;
        let action = || format!("mount the rootfs ({} {})", mount.kind, mount.source);
        mount.apply(&rootfs).with_context(action)?;
    }
    Ok(())
}

/// Takes away every mount that is stacked there, with those below it.
pub fn unmount(bundle: &Path) -> Result<()> {
    detach(&bundle.join(LAYERS)).and(detach(&bundle.join(ROOTFS)))
}

fn detach(point: &Path) -> Result<()> {
    loop {
        match rustix::mount::unmount(point, UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
            Ok(()) => {}
            Err(Errno::INVAL | Errno::NOENT) => return Ok(()),
            other => other.with_action(|| format!("unmount {}", point.display()))?,
        }
    }
}

impl Mount {
    fn apply(&self, rootfs: &Path) -> Result<()> {
        // The image may have a link where the target should be.
        let find = || Root::open(rootfs)?.find(&Path::new("/").join(&self.target));
        let target = find()?;
        let mut spec = oci_spec::runtime::Mount::default();
        spec.set_typ(Some(self.kind.clone()))
            .set_options(Some(self.options.clone()));
        let mut options = MountOptions::of(&spec);
        let id_map = IdMap::take(&mut options.data)?;

        if self.kind.starts_with("fuse") || self.options.iter().any(|option| option == "loop") {
            return self.apply_with_program(&path_of(&target).read_link()?);
        } else if options.is_bind() {
            let tree = clone_tree(CWD, &self.source, options.is_recursive())?;
            id_map.map_or(Ok(()), |map| map.apply(&tree))?;
            options.attributes.apply(&tree, false)?;
            options.recursive_attributes.apply(&tree, true)?;
            attach(tree, &target)?;
        } else {
            let layers = rootfs.with_file_name(LAYERS);
            if let Some(map) = id_map {
                overlay::map_layers(&mut options.data, &map, &layers)?;
            }
            let data = CString::new(overlay::fit(options.data)?)?;
            let flags = MountFlags::from_bits_retain(options.flags.try_into()?);
            rustix::mount::mount(&self.source, path_of(&target), &self.kind, flags, &*data)?;
            detach(&layers)?;
        }
        for (kind, reach) in options.propagation {
            let mut flags = MountPropagationFlags::from_bits_retain(kind.try_into()?);
            flags.set(MountPropagationFlags::REC, reach == Reach::Tree);
            rustix::mount::mount_change(path_of(&find()?), flags)?;
        }
        Ok(())
    }

    /// mount(8) knows how to start a FUSE server and how to set up a loop device.
    fn apply_with_program(&self, target: &Path) -> Result<()> {
        let status = Command::new("mount")
            .args(["-t", &self.kind, "-o", &self.options.join(","), "--"])
            .args([self.source.as_ref(), target])
            .status()
            .context("run mount")?;
        ensure!(
            status.success(),
            "mount failed with {status}; its message is in the engine's log"
        );
        Ok(())
    }
}

fn path_of(fd: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}
