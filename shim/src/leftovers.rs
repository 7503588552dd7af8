//! Removing all that a bundle has on the host, however far its creation got.

use std::path::{Path, PathBuf};

use anyhow::Result;
use runtier_runtime::lifecycle;
use runtier_runtime::{Container, StateRoot};

use crate::rootfs;

/// It spares a container of another bundle, whose ID may be why this one's creation failed.
pub fn remove(runtime: &StateRoot, id: &str, bundle: &Path, mounts_rootfs: bool) -> Result<()> {
    if runtime
        .load(id)
        .ok()
        .is_none_or(|container| belongs_to(&container, bundle))
    {
        lifecycle::delete_by_id(runtime, id, true)?;
    }
    if mounts_rootfs {
        rootfs::unmount(bundle)
    } else {
        Ok(())
    }
}

/// One whose state cannot be told counts as ours, so that it can still be removed.
pub fn belongs_to(container: &Container, bundle: &Path) -> bool {
    let ours = bundle.canonicalize().unwrap_or_else(|_| bundle.to_owned());
    bundle_of(container).is_none_or(|its| its == ours)
}

pub fn bundle_of(container: &Container) -> Option<PathBuf> {
    lifecycle::state(container).ok().map(|state| state.bundle)
}
