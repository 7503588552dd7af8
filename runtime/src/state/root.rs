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

    /// By its ID, the start of that, or its pod's name. `anywhere` means under any other root too.
    pub fn find(&self, word: &str, anywhere: bool) -> Result<Container> {
        match self.load(word) {
            Err(error) if !self.root.join(word).exists() || word.contains('/') => {
                log::debug!("no container has the ID {word:?}: {error}");
                index::find(word, (!anywhere).then_some(&self.root))
            }
            other => other,
        }
    }

    /// Its own, and with `anywhere` those under any other root.
    pub fn list_all(&self, anywhere: bool) -> Result<Vec<Container>> {
        let (mut all, own) = (self.list()?, self.root.canonicalize().ok());
        if anywhere {
            all.extend(
                (index::all()?.into_iter()).filter(|it| it.dir().parent() != own.as_deref()),
            );
        }
        Ok(all)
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
