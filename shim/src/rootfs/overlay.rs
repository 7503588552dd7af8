//! An overlay's layers: mapping their ids, and fitting many into the one page of options that the kernel reads.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use runtier_container::rootfs::{Root, attach, clone_tree};
use rustix::fs::CWD;

use super::IdMap;

const MAX_OPTIONS: usize = 4095;

/// Mounts a mapped view of the layers at `point`, and makes them relative to it as the working directory.
pub fn map_layers(options: &mut [String], map: &IdMap, point: &Path) -> Result<()> {
    let base = shorten(options).context("only an overlay or a bind mount can have an id map")?;
    let view = clone_tree(CWD, &base, true).with_context(|| format!("open {}", base.display()))?;
    map.apply(&view)?;
    std::fs::create_dir_all(point).with_context(|| format!("create {}", point.display()))?;
    attach(&view, Root::open(point)?)?;
    Ok(rustix::process::fchdir(&view)?)
}

/// The options as one string. If they are too long, the layers become relative to a new working
/// directory.
pub fn fit(mut options: Vec<String>) -> Result<String> {
    if options.join(",").len() > MAX_OPTIONS
        && options
            .iter()
            .any(|option| option.starts_with("lowerdir=/"))
        && let Some(base) = shorten(&mut options)
    {
        let entered = std::env::set_current_dir(&base);
        entered.with_context(|| format!("enter {}", base.display()))?;
    }
    let joined = options.join(",");
    ensure!(
        joined.len() <= MAX_OPTIONS,
        "the options take {} bytes, and the kernel reads {MAX_OPTIONS}",
        joined.len()
    );
    Ok(joined)
}

/// Returns the folder that the layers were made relative to.
fn shorten(options: &mut [String]) -> Option<PathBuf> {
    let option = options
        .iter_mut()
        .find(|text| text.starts_with("lowerdir="))?;
    let layers: Vec<&Path> = option["lowerdir=".len()..]
        .split(':')
        .map(Path::new)
        .collect();
    let holds_all = |base: &&Path| {
        layers
            .iter()
            .all(|layer| layer.starts_with(base) && layer != base)
    };
    let base = layers[0].ancestors().find(holds_all)?.to_owned();
    let relative = layers
        .iter()
        .map(|layer| layer.strip_prefix(&base).ok()?.to_str());
    *option = format!(
        "lowerdir={}",
        relative.collect::<Option<Vec<_>>>()?.join(":")
    );
    Some(base)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn layers_become_relative_to_the_folder_that_holds_them_all() {
        let mut options = ["upperdir=/s/3/fs", "lowerdir=/s/12/fs:/s/1/fs"].map(String::from);
        assert_eq!(shorten(&mut options), Some("/s".into()));
        assert_eq!(options, ["upperdir=/s/3/fs", "lowerdir=12/fs:1/fs"]);
    }

    #[test]
    fn options_are_never_cut_short() {
        assert!(fit(vec!["x".repeat(MAX_OPTIONS + 1)]).is_err());
    }
}
