//! `maskedPaths` and `readonlyPaths`.

use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::bind::{attach, clone_tree};
use super::devices::open_null;
use super::new_mount::NewMount;
use super::root::{Root, file_type};
use crate::sys::MountChange;
use crate::{Context, Error, Result};

/// Engines list paths that only some kernels have, so a missing one is passed over.
fn find_if_present(root: &Root, path: &str) -> Result<Option<OwnedFd>> {
    match root.find(Path::new(path)) {
        Err(error) if error.is(Errno::NOENT) || error.is(Errno::NOTDIR) => Ok(None),
        other => other.map(Some),
    }
}

pub fn make_read_only(root: &Root, paths: &[String]) -> Result<()> {
    for path in paths {
        let Some(target) = find_if_present(root, path)? else {
            continue;
        };
        let action = || format!("can't make {path:?} read-only");
        let read_only = MountChange::setting(libc::MOUNT_ATTR_RDONLY);
        // A copy on top of the root would be an exec's root, and would lack the masks.
        if root.is(&target)? {
            read_only.apply(root, true).with_action(action)?;
            continue;
        }
        let tree = clone_tree(&target, "", true).with_action(action)?;
        read_only.apply(&tree, true).with_action(action)?;
        attach(tree, target).with_action(action)?;
    }
    Ok(())
}

pub fn mask(root: &Root, paths: &[String], label: Option<&String>) -> Result<()> {
    // One empty tmpfs serves every folder: each superblock costs kernel memory for every CPU.
    let mut empty_folder = None;
    let mut null = None;
    for path in paths {
        let Some(target) = find_if_present(root, path)? else {
            continue;
        };
        if root.is(&target)? {
            return Err(Error::Refused(format!(
                "can't mask {path:?}: it leads to the top of the rootfs"
            )));
        }
        let cover = match (file_type(&target)?, &empty_folder, &null) {
            (FileType::Directory, None, _) => {
                let mut tmpfs =
                    NewMount::of_kind("tmpfs", libc::MS_RDONLY, "nr_blocks=1,nr_inodes=1");
                tmpfs.label(label);
                empty_folder = Some(tmpfs.mount_on(&target)?);
                continue;
            }
            (FileType::Directory, Some(cover), _) | (_, _, Some(cover)) => cover,
            (_, _, None) => null.insert(open_null(root, OFlags::PATH)?),
        };
        clone_tree(cover, "", false)
            .and_then(|cover| attach(cover, target))
            .with_action(|| format!("can't mask {path:?}"))?;
    }
    Ok(())
}
