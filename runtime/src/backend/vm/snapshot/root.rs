//! A container's root, as the host has it.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use runtier_changes::{Overlay, Tree, digest, without_devices};
use runtier_container::Context;
use runtier_container::spec::SpecExt;
use rustix::fs::fstat;

use crate::host::verified::remembered;
use crate::model::{Error, Result};
use crate::state::Container;

pub struct Root {
    pub tree: Tree,
    overlay: Option<Overlay>,
    pub is_read_only: bool,
    pub inode: (u64, u64),
}

impl Root {
    pub fn of(container: &Container) -> Result<Self> {
        let (spec, path) = (container.spec(), container.spec().rootfs()?);
        let action = || format!("open the root {}", path.display());
        let root = without_devices(path).with_action(action)?;
        let inode = fstat(&root)
            .map(|it| (it.st_dev, it.st_ino))
            .with_action(action)?;
        if container.process_id().is_some() && root_in_use(container) != Some(inode) {
            let reason = "this is not the container's root here: run the command in the engine's mount namespace";
            return Err(Error::file(path, reason));
        }
        let overlay = Overlay::of(path)?;
        let is_read_only = spec.root().as_ref().and_then(|it| it.readonly()) == Some(true);
        let layers = overlay
            .as_ref()
            .filter(|_| !is_read_only)
            .map(Overlay::open);
        let layers = layers
            .transpose()
            .with_action(|| format!("mount the image of {}", path.display()))?;
        Ok(Self {
            tree: Tree { root, layers },
            overlay,
            is_read_only,
            inode,
        })
    }

    /// A digest of each of its image's, if it is an overlay.
    pub fn layers(&self) -> Result<Option<Vec<String>>> {
        let lowers = self.overlay.as_ref().map(|it| &it.lowers);
        let each = |lower: &Path| {
            digest_of(lower).with_action(|| format!("read the layer {}", lower.display()))
        };
        Ok(
            (lowers.map(|all| all.iter().map(|it| each(it)).collect::<Result<_, _>>()))
                .transpose()?,
        )
    }
}

/// The root of the process that stands for it, which is the container's.
pub fn root_in_use(container: &Container) -> Option<(u64, u64)> {
    let pid = container.process().ok()??.pid();
    let root = std::fs::metadata(format!("/proc/{pid}/root")).ok()?;
    Some((root.dev(), root.ino()))
}

/// An engine never changes a layer, so it is read once.
fn digest_of(layer: &Path) -> io::Result<String> {
    remembered(&File::open(layer)?, || digest(without_devices(layer)?))
}
