//! The containers under one state root.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use runtier_container::Context;

use super::container::Container;
use super::folder::Folder;
use super::index;
use crate::model::{Error, Result};

#[derive(Clone, Debug)]
pub struct StateRoot {
    root: PathBuf,
}

impl StateRoot {
    pub fn new(root: &Path) -> Result<Self> {
        let root =
            std::path::absolute(root).with_action(|| format!("resolve the state root {root:?}"))?;
        Ok(Self { root })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.root
    }

    pub fn load(&self, id: &str) -> Result<Container> {
        Container::load(Folder::of(&self.root, id)?)
    }

    /// The container whose ID is or starts with `prefix`: here, or else under any root if `anywhere`.
    pub fn find(&self, prefix: &str, anywhere: bool) -> Result<Container> {
        index::find(prefix, &self.root, self.load(prefix), anywhere)
    }

    /// Every container, by ID. One whose state cannot be read is left out with a warning.
    pub fn list(&self) -> Result<Vec<Container>> {
        let readable = |(id, loaded): (String, Result<Container>)| {
            loaded
                .inspect_err(|error| log::warn!("load container {id}: {error}"))
                .ok()
        };
        Ok(self.load_each()?.into_iter().filter_map(readable).collect())
    }

    /// For a decision that must not take a container that cannot be read for none.
    pub(crate) fn load_each(&self) -> Result<BTreeMap<String, Result<Container>>> {
        let action = || format!("open {}", self.root.display());
        let entries = match self.root.read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(BTreeMap::new()),
            other => other.with_action(action)?,
        };
        let mut found = BTreeMap::new();
        for entry in entries {
            let id = entry
                .with_action(action)?
                .file_name()
                .to_string_lossy()
                .into_owned();
            match self.load(&id) {
                Err(Error::NotFound | Error::InvalidId(_)) => {}
                loaded => drop(found.insert(id, loaded)),
            }
        }
        Ok(found)
    }

    /// Whether the host lost this container's state in a crash, which no process of it survived.
    pub(crate) fn is_emptied(&self, id: &str) -> bool {
        Folder::of(&self.root, id).is_ok_and(|folder| folder.is_emptied())
    }
}
