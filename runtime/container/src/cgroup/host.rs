//! Where the host's cgroups are.

use std::path::{Component, Path, PathBuf};

use rustix::fs::statfs;

pub const CGROUP_ROOT: &str = "/sys/fs/cgroup";

pub fn host_is_unified() -> bool {
    statfs(CGROUP_ROOT).is_ok_and(|fs| fs.f_type == libc::CGROUP2_SUPER_MAGIC)
}

/// The path as a relative one, with `..` unable to climb above its start.
pub(super) fn without_dots(path: &Path) -> PathBuf {
    let mut clean = PathBuf::new();
    for component in path.components() {
        match component {
            Component::Normal(name) => clean.push(name),
            Component::ParentDir => drop(clean.pop()),
            _ => {}
        }
    }
    clean
}
