//! The lowest tier that a shim runs containers in.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};
use runtier_runtime::{Choice, Config, Tier, executable};

pub const PROGRAM: &str = "containerd-shim-runtier-v2";

/// The highest tier that any of this program's names stands for.
pub fn of_program() -> Result<Tier> {
    highest(executable::names()?)
}

fn highest(names: Vec<PathBuf>) -> Result<Tier> {
    (names.iter()).try_fold(Tier::default(), |floor, name| Ok(floor.max(of_name(name)?)))
}

/// A misspelt tier is an error, since it would otherwise run as `plain`.
fn of_name(path: &Path) -> Result<Tier> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let tier = name
        .strip_prefix("containerd-shim-runtier-")
        .and_then(|rest| Some(rest.split_once("-v2")?.0));
    tier.map_or(Ok(Tier::default()), str::parse)
        .map_err(|reason| anyhow!("the program name {name}: {reason}"))
}

/// The configuration, and the floor for a new container.
pub fn policy(of_shim: Tier, file: Option<&Path>) -> Result<(Config, Choice)> {
    let config = runtier_runtime::load_config(file)?;
    let floor = Choice::default()
        .at_least(config.min_tier, "min_tier in the configuration")
        .at_least(Some(of_shim), "the shim's name");
    Ok((config, floor))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn names_set_floors() {
        for (name, tier) in [
            (PROGRAM, Tier::Plain),
            ("/opt/containerd-shim-runtier-hardened-v2", Tier::Hardened),
            ("containerd-shim-runtier-vm-v2", Tier::Vm),
            ("containerd-shim-runtier-vm-v2.old", Tier::Vm),
        ] {
            assert_eq!(of_name(name.as_ref()).unwrap(), tier, "{name}");
        }
        assert!(of_name("containerd-shim-runtier-vn-v2".as_ref()).is_err());
    }

    #[test]
    fn a_name_in_the_middle_of_a_chain_counts() {
        let dir = tempfile::tempdir().unwrap();
        symlink(PROGRAM, dir.path().join("containerd-shim-runtier-vm-v2")).unwrap();
        symlink("containerd-shim-runtier-vm-v2", dir.path().join("mine")).unwrap();
        let names = executable::links_from(&dir.path().join("mine")).unwrap();
        assert_eq!(highest(names).unwrap(), Tier::Vm);
    }
}
