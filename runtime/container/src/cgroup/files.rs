//! Reading and writing a cgroup's files.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use crate::{Context, Result};

pub fn read(dir: &Path, file: &str) -> Result<String> {
    let path = dir.join(file);
    let text = fs::read_to_string(&path).with_action(|| format!("read {}", path.display()))?;
    Ok(text.trim_end().to_owned())
}

pub fn write(dir: &Path, file: &str, value: impl ToString) -> Result<()> {
    let (path, value) = (dir.join(file), value.to_string());
    let opened = fs::File::options().write(true).open(&path);
    opened
        .and_then(|mut file| file.write_all(value.as_bytes()))
        .with_action(|| format!("failed to write {value:?} to {}", path.display()))
}

/// A cgroup and all below it, parents first.
pub fn subtree(top: &Path) -> Vec<PathBuf> {
    let mut dirs = vec![top.to_owned()];
    let mut next = 0;
    while let Some(dir) = dirs.get(next) {
        let entries = fs::read_dir(dir).into_iter().flatten().flatten();
        dirs.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
        next += 1;
    }
    dirs
}
