//! Reading a bundle.

use std::path::{Path, PathBuf};

use oci_spec::runtime::Spec;
use runtier_container::Context;
use runtier_container::spec::mount_options::MountOptions;
use runtier_container::spec::{self, SpecExt};

use crate::host::read_json;
use crate::model::{Error, Result, Tier};

/// A valid spec whose root and bind sources are absolute paths.
#[derive(Clone, Debug)]
pub struct Bundle {
    pub dir: PathBuf,
    pub spec: Spec,
    /// Where a bind that named no source is mounted. Its source is `dir`, as under runc.
    sourceless_bind: Option<PathBuf>,
}

impl Bundle {
    pub fn load(dir: &Path) -> Result<Self> {
        let dir = dir
            .canonicalize()
            .with_action(|| format!("open bundle {}", dir.display()))?;
        let path = dir.join("config.json");
        if !path.exists() {
            return Err(Error::file(
                dir,
                "JSON specification file config.json not found",
            ));
        }
        let mut spec: Spec = read_json(&path)?;
        spec::validate(&mut spec).map_err(|error| Error::file(&path, error))?;

        let given = dir.join(spec.rootfs().map_err(|error| Error::file(&path, error))?);
        let rootfs = given.canonicalize().and_then(|rootfs| {
            if rootfs.is_dir() {
                Ok(rootfs)
            } else {
                Err(rustix::io::Errno::NOTDIR.into())
            }
        });
        let rootfs = rootfs.with_action(|| format!("invalid rootfs {}", given.display()))?;
        let mut root = spec.root().clone().unwrap_or_default();
        root.set_path(rootfs.clone());
        spec.set_root(Some(root));
        let mut sourceless_bind = None;
        for mount in spec.mounts_mut().iter_mut().flatten() {
            if MountOptions::of(mount).is_bind() {
                let source = mount.source().as_ref().map(|source| dir.join(source));
                if source.is_none() {
                    sourceless_bind = Some(mount.destination().clone());
                }
                mount.set_source(source.or_else(|| Some(dir.clone())));
            }
            // runc also takes a destination that is spelt as the host sees it.
            let inside = mount
                .destination()
                .strip_prefix(&rootfs)
                .unwrap_or(mount.destination());
            mount.set_destination(Path::new("/").join(inside));
        }
        // runc makes no node for a device without a path.
        let devices = spec
            .linux_mut()
            .as_mut()
            .and_then(|it| it.devices_mut().as_mut());
        (devices.into_iter()).for_each(|all| all.retain(|one| one.path() != Path::new("")));
        Ok(Self {
            dir,
            spec,
            sourceless_bind,
        })
    }

    /// The bundle holds the engine's own files, which a slip must not hand to confined code.
    pub(super) fn check_sources(&self, tier: Tier) -> Result<()> {
        let Some(at) = &self.sourceless_bind else {
            return Ok(());
        };
        let fault = format!("the bind mount at {} has no source", at.display());
        if tier.isolates() {
            return Err(Error::file(self.dir.join("config.json"), fault));
        }
        log::warn!("{fault}, and so gets the bundle");
        Ok(())
    }
}
