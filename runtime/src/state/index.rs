//! The host's containers, whatever their state root: a link to each one's folder.

use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use runtier_audit::sha256;
use runtier_container::Context;

use super::container::Container;
use crate::host::is_unprivileged;
use crate::host::paths::INDEX_DIR as DIR;
use crate::model::{Claim, Error, Result, pod_name};

const MAX_SHOWN: usize = 3;

pub fn enter(container: &Container) -> Result<()> {
    if is_unprivileged() {
        return Ok(());
    }
    let (dir, entry) = entry(container);
    let link = || symlink(&dir, &entry);
    let made = link().or_else(|_| {
        (DirBuilder::new().recursive(true).mode(0o700).create(DIR)).and_then(|()| link())
    });
    match made {
        // runc needs nothing of /run, so one that only stands in for it goes unlisted.
        Err(error) if error.kind() == ErrorKind::AlreadyExists || !container.tier().isolates() => {
            Ok(())
        }
        other => Ok(other.with_action(|| format!("create {}", entry.display()))?),
    }
}

pub fn leave(container: &Container) {
    let _ = fs::remove_file(entry(container).1);
}

/// By ID. One whose state cannot be read is left out with a warning.
pub fn all() -> Result<Vec<Container>> {
    let readable = |dir: &PathBuf| match Container::in_dir(dir) {
        Err(Error::NotFound) => None,
        other => (other.inspect_err(|error| log::warn!("load {}: {error}", dir.display()))).ok(),
    };
    let mut all: Vec<_> = folders()?.iter().filter_map(readable).collect();
    all.sort_by(|one, other| one.id().cmp(other.id()));
    Ok(all)
}

/// The one with this ID, or else with an ID that starts so or a pod of this name. With `root`, only there.
pub fn find(word: &str, root: Option<&Path>) -> Result<Container> {
    let mut found = all()?;
    if let Some(root) = root {
        let root = root.canonicalize().ok();
        found.retain(|it| it.dir().parent() == root.as_deref());
    }
    let is_pod = |it: &Container| {
        let is_named =
            |pod: String| pod == word || pod.split_once('/').is_some_and(|it| it.1 == word);
        Claim::of(it.spec(), None) == Claim::Sandbox && pod_name(it.spec()).is_some_and(is_named)
    };
    found.retain(|it| !word.is_empty() && it.id().starts_with(word) || is_pod(it));
    if found.iter().any(|it| it.id() == word) {
        found.retain(|it| it.id() == word);
    }
    // The kubelet keeps a pod's earlier sandbox for a while.
    let is_former = |it: &Container| is_pod(it) && matches!(it.process(), Ok(None));
    if found.iter().any(|it| is_pod(it) && !is_former(it)) {
        found.retain(|it| !is_former(it));
    }
    match <[_; 1]>::try_from(found) {
        Ok([only]) => Ok(only),
        Err(found) if found.is_empty() => Err(Error::NotFound),
        Err(found) => {
            let dirs: Vec<_> = found.iter().take(MAX_SHOWN).map(Container::dir).collect();
            Err(Error::WrongState(format!(
                "{word:?} could be any of {} containers, such as {dirs:?}: give more of the ID, the pod's namespace, or --root",
                found.len()
            )))
        }
    }
}

fn folders() -> Result<Vec<PathBuf>> {
    let entries = match Path::new(DIR).read_dir() {
        _ if is_unprivileged() => return Ok(Vec::new()),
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
