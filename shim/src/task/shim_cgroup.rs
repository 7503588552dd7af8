//! The `ShimCgroup` option.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use runtier_container::cgroup::{CGROUP_ROOT, host_is_unified};

/// Moves the shim into a cgroup that exists, in every hierarchy that has it. An empty path is none.
pub fn join(path: &str) -> Result<()> {
    if path.is_empty() {
        return Ok(());
    }
    let hierarchies = if host_is_unified() {
        vec![Path::new(CGROUP_ROOT).to_owned()]
    } else {
        fs::read_dir(CGROUP_ROOT)?
            .flatten()
            .map(|entry| entry.path())
            .collect()
    };
    let files: Vec<_> = hierarchies
        .iter()
        .map(|mount| {
            mount
                .join(path.trim_start_matches('/'))
                .join("cgroup.procs")
        })
        .filter(|file| file.exists())
        .collect();
    ensure!(!files.is_empty(), "ShimCgroup: there is no cgroup {path}");
    files.iter().try_for_each(|file| {
        fs::write(file, "0").with_context(|| format!("ShimCgroup: write {}", file.display()))
    })
}
