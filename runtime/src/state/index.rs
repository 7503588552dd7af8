//! The host's containers that can have snapshots, whatever their state root: a link to each one's folder.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use runtier_audit::sha256;
use runtier_container::Context;

use super::container::Container;
use crate::host::paths::INDEX_DIR as DIR;
use crate::model::{Error, Result};

pub fn enter(container: &Container) -> Result<()> {
    if !container.tier().has_snapshots() {
        return Ok(());
    }
    let (dir, entry) = entry(container);
    let made = (DirBuilder::new().recursive(true).mode(0o700).create(DIR))
        .and_then(|()| symlink(dir, &entry));
    match made {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        other => Ok(other.with_action(|| format!("create {}", entry.display()))?),
    }
}

pub fn leave(container: &Container) {
    if container.tier().has_snapshots() {
        let _ = fs::remove_file(entry(container).1);
    }
}

/// Those that can be read.
pub fn all() -> Result<Vec<Container>> {
    Ok(folders()?
        .iter()
        .flat_map(|it| Container::in_dir(it))
        .collect())
}

/// `exact` is the container of that very ID under `root`, which comes first.
pub(super) fn find(
    prefix: &str,
    root: &Path,
    exact: Result<Container>,
    anywhere: bool,
) -> Result<Container> {
    let own = root.canonicalize().ok();
    let has_id = |dir: &Path, test: &dyn Fn(&str) -> bool| {
        dir.file_name().and_then(|it| it.to_str()).is_some_and(test)
    };
    let mut found = folders()?;
    found.retain(|dir| (anywhere || dir.parent() == own.as_deref()) && dir.exists());
    found.retain(|dir| !prefix.is_empty() && has_id(dir, &|id| id.starts_with(prefix)));
    if found.iter().any(|dir| has_id(dir, &|id| id == prefix)) {
        found.retain(|dir| has_id(dir, &|id| id == prefix));
    }
    match (exact, &found[..]) {
        (Err(Error::NotFound), []) => Err(Error::WrongState(format!(
            "container does not exist: none in the vm tier has an ID that starts with {prefix:?}"
        ))),
        (Err(Error::NotFound), [only]) => Container::in_dir(only),
        (Err(Error::NotFound), _) => Err(Error::WrongState(format!(
            "{prefix:?} could be any of {found:?}: give more of the ID, or --root"
        ))),
        (exact, _) => exact,
    }
}

fn folders() -> Result<Vec<PathBuf>> {
    let entries = match Path::new(DIR).read_dir() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        other => other.with_action(|| format!("list {DIR}"))?,
    };
    Ok(entries
        .flatten()
        .flat_map(|it| it.path().read_link())
        .collect())
}

/// The folder and its link, which are the same however the state root is spelt.
fn entry(container: &Container) -> (PathBuf, PathBuf) {
    let dir = (container.dir().canonicalize()).unwrap_or_else(|_| container.dir().into());
    let link = Path::new(DIR).join(&sha256(dir.as_os_str().as_encoded_bytes())[..32]);
    (dir, link)
}
