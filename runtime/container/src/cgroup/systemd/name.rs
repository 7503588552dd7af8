//! `cgroupsPath` in the form `slice:prefix:name`.

use std::path::PathBuf;

use crate::cgroup::Instance;
use crate::{Error, Result};

/// The slice and the scope that a `cgroupsPath` names.
pub fn parse(path: &str, id: &str, instance: Instance) -> Result<(String, String)> {
    let [slice, prefix, name] = match path.split(':').collect::<Vec<_>>()[..] {
        // runc's prefix, which monitoring tools know.
        [""] => ["", "runc", id],
        [slice, prefix, name] => [slice, prefix, name],
        _ => {
            return Err(Error::Spec(format!(
                "expected cgroupsPath to be of format \"slice:prefix:name\" for systemd cgroups, got {path:?} instead"
            )));
        }
    };
    let slice = match (slice, instance) {
        ("", Instance::System) => "system.slice",
        ("", Instance::User) => "user.slice",
        _ => slice,
    };
    if name.ends_with(".slice") {
        return Err(Error::Spec(format!(
            "cgroupsPath {path:?} names a slice, which cannot hold a container's processes"
        )));
    }
    let scope = format!("{prefix}-{name}.scope");
    check_characters(&scope, "unit")?;
    Ok((slice.to_owned(), scope))
}

/// Where a scope's cgroup is, below its systemd's own. Each dash in a slice's name is a level.
pub fn folder(slice: &str, scope: &str) -> Result<PathBuf> {
    check_characters(slice, "slice")?;
    let levels = match slice.strip_suffix(".slice") {
        Some("-") => Vec::new(),
        Some(stem) if !stem.split('-').any(str::is_empty) => stem.split('-').collect(),
        _ => return Err(Error::Spec(format!("invalid slice name: {slice}"))),
    };
    let slices = (1..=levels.len()).map(|depth| levels[..depth].join("-") + ".slice");
    Ok(slices.chain([scope.to_owned()]).map(escape).collect())
}

/// systemd marks a name that could be taken for one of the kernel's files.
fn escape(unit: String) -> String {
    const CONTROLLERS: [&str; 12] = [
        "cpu",
        "cpuacct",
        "cpuset",
        "io",
        "blkio",
        "memory",
        "devices",
        "pids",
        "bpf-firewall",
        "bpf-devices",
        "bpf-foreign",
        "bpf-socket-bind",
    ];
    let stem = unit.rsplit_once('.').map_or("", |(stem, _)| stem);
    let clashes =
        unit.starts_with(['_', '.']) || unit.starts_with("cgroup.") || CONTROLLERS.contains(&stem);
    if clashes { format!("_{unit}") } else { unit }
}

fn check_characters(name: &str, kind: &str) -> Result<()> {
    let allowed = |letter: char| letter.is_ascii_alphanumeric() || "-_.\\".contains(letter);
    if name.len() > 255 || !name.chars().all(allowed) {
        return Err(Error::Spec(format!("invalid {kind} name: {name}")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(path: &str) -> Result<String> {
        let (slice, scope) = parse(path, "id", Instance::System)?;
        Ok(folder(&slice, &scope)?.display().to_string())
    }

    #[test]
    fn paths_become_systemds_folders() {
        for (path, expected) in [
            ("", "system.slice/runc-id.scope"),
            (":cri:1", "system.slice/cri-1.scope"),
            ("-.slice:cri:1", "cri-1.scope"),
            ("a-b.slice:cri:1", "a.slice/a-b.slice/cri-1.scope"),
            ("cpu.slice:_x:1", "_cpu.slice/__x-1.scope"),
        ] {
            assert_eq!(place(path).unwrap(), expected);
        }
    }

    #[test]
    fn malformed_paths_are_refused() {
        for path in [
            "/a/b",
            "a:b:c",
            ".slice:b:c",
            "a--b.slice:b:c",
            "../a.slice:b:c",
            "a.slice:b:../c",
            "a.slice:b:c.slice",
        ] {
            assert!(place(path).is_err(), "{path}");
        }
    }
}
