//! Replacing a file so that a reader sees the old one or the new one, and never a part.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

/// Has `make` create the new file under another name, then gives it the name `path`.
/// The caller holds a [`lock`].
pub fn replace(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let draft = suffixed(path, ".runtier-new");
    // A run that was killed may have left one.
    let _ = fs::remove_file(&draft);
    make(&draft)
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}

/// Makes `folder` if it is missing, and keeps other runs out until the result is dropped.
pub fn lock(folder: &Path) -> io::Result<File> {
    fs::create_dir_all(folder)?;
    let folder = File::open(folder)?;
    folder.lock()?;
    Ok(folder)
}

/// `path` with `suffix` added to its name.
pub fn suffixed(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}
