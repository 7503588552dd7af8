//! The root that the supervisor and the VMM live in: a read-only tmpfs with the guest's files.

use std::fs::{self, File};
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use oci_spec::runtime::{LinuxIdMapping, LinuxIdMappingBuilder};
use runtier_container::namespaces::with_maps;
use runtier_container::rootfs::{Root, attach, clone_tree, pivot_into};
use runtier_container::sys::MountChange;
use runtier_container::{Context, Result};
use runtier_jail::SHARE;
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount};
use rustix::process::{Resource, getrlimit, setrlimit};

use crate::admission::guest::files::Source;

const EMPTY_FOLDER: &str = "empty-folder";
const EMPTY_FILE: &str = "empty-file";

/// Builds it on `dir` in the caller's own mount namespace, and leaves the host's root for it.
/// Returns the only writable view of [`SHARE`].
///
/// All names are resolved here, once. A guest can plant links (CVE-2020-2026), so the caller has
/// the result judged before a running guest gets it.
pub fn enter(dir: &Path, sources: &[Source]) -> Result<Root> {
    // Each source takes a descriptor here, and each file that the guest opens takes two in the VMM.
    let mut open_files = getrlimit(Resource::Nofile);
    open_files.current = open_files.maximum;
    setrlimit(Resource::Nofile, open_files).action("raise the limit on open files")?;
    // First, so that a source above `dir` does not take the new root along.
    let trees = sources.iter().map(open).collect::<Result<Vec<_>>>()?;

    rustix::process::umask(Mode::from_raw_mode(0o022));
    let flags = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    mount("runtier", dir, "tmpfs", flags, c"mode=755,size=64k").action("mount the jail's root")?;
    let jail = Root::open(dir)?;
    fs::create_dir(dir.join(EMPTY_FOLDER))
        .and_then(|()| fs::create_dir(dir.join(&SHARE[1..])))
        .and_then(|()| File::create(dir.join(EMPTY_FILE)))
        .action("fill the jail's root")?;

    for (index, (source, tree)) in sources.iter().zip(trees).enumerate() {
        let name = Path::new(SHARE.trim_start_matches('/')).join(index.to_string());
        let action = || format!("share {}", source.path.display());
        attach(&tree, jail.ensure(&name, source.node)?).with_action(action)?;
        for (path, node) in &source.mount_points {
            Root::open(&dir.join(&name))?.ensure(path, *node)?;
        }
        cover(&jail, &tree, source).with_action(action)?;
        restrictions(source)
            .apply(&tree, true)
            .with_action(action)?;
    }
    let writable = clone_tree(&jail, &SHARE[1..], false).action("open the share")?;
    MountChange::setting(libc::MOUNT_ATTR_RDONLY)
        .apply(&jail, false)
        .action("make the jail's root read-only")?;
    pivot_into(&jail).map(|()| Root::from(writable))
}

fn open(source: &Source) -> Result<OwnedFd> {
    let path = source.path.display();
    let tree = clone_tree(CWD, &source.path, source.recursive);
    let tree = tree.with_action(|| format!("open {path}"))?;
    if let Some(map) = &source.id_map {
        let users = with_maps(&with_root(&map.users), &with_root(&map.groups))?;
        (MountChange::mapping_ids(&users).apply(&tree, map.recursive)).with_action(|| {
            format!("map the ids of {path} (does its file system support that?)")
        })?;
    }
    Ok(tree)
}

/// The file server makes each file as root, which Linux refuses on a mount that has no id for root.
fn with_root(ranges: &[LinuxIdMapping]) -> Vec<LinuxIdMapping> {
    let nobody = LinuxIdMappingBuilder::default().container_id(u32::MAX - 1);
    let root = nobody.host_id(0_u32).size(1_u32).build().ok();
    let root = root.filter(|_| ranges.iter().all(|range| range.host_id() != 0));
    ranges.iter().copied().chain(root).collect()
}

/// After [`enter`], a detached copy of each source, with all its restrictions.
pub fn trees(count: usize) -> Result<Vec<OwnedFd>> {
    let copy = |index| clone_tree(CWD, format!("{SHARE}/{index}"), true).action("copy a mount");
    (0..count).map(copy).collect()
}

/// Enforced here because the guest's kernel is the attacker's (CVE-2020-28914).
fn restrictions(source: &Source) -> MountChange {
    let mut change = MountChange::setting(libc::MOUNT_ATTR_NODEV | libc::MOUNT_ATTR_NOSUID);
    if source.read_only {
        change.set |= libc::MOUNT_ATTR_RDONLY;
    }
    // A mount that arrived later would come without these flags.
    if source.read_only || !source.follows_host || !source.protected.is_empty() {
        change.propagation = libc::MS_PRIVATE;
    }
    change
}

fn cover(jail: &Root, tree: &OwnedFd, source: &Source) -> std::io::Result<()> {
    let put_read_only = |cover: OwnedFd, target: File| {
        MountChange::setting(libc::MOUNT_ATTR_RDONLY).apply(&cover, true)?;
        std::io::Result::Ok(attach(cover, target)?)
    };
    for path in &source.protected {
        if let Some(target) = find_plain(tree, path)? {
            put_read_only(clone_tree(&target, "", true)?, target)?;
        }
    }
    for path in &source.hidden {
        if let Some(target) = find_plain(tree, path)? {
            let is_dir = target.metadata()?.is_dir();
            let empty = if is_dir { EMPTY_FOLDER } else { EMPTY_FILE };
            put_read_only(clone_tree(jail, empty, false)?, target)?;
        }
    }
    Ok(())
}

/// What is at `path`, if no link is on the way: where a link leads depends on the guest's mounts.
fn find_plain(tree: impl AsFd, path: &Path) -> std::io::Result<Option<File>> {
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    match openat2(tree, path, flags, Mode::empty(), resolve) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP | Errno::XDEV) => Ok(None),
        other => Ok(Some(other?.into())),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_agent_asks_for_the_share_that_the_vmm_offers() {
        assert_eq!(runtier_protocol::SHARE_TAG, runtier_vmm::SHARE_TAG);
    }
}
