//! The containers under one state root.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use runtier_container::{Confinement, Context, Launched};

use crate::store::Folder;
use crate::{Bundle, Choice, Config, Container, CreateOptions, Error, Result, check};

#[derive(Clone, Debug)]
pub struct Runtime {
    root: PathBuf,
}

impl Runtime {
    pub fn new(root: &Path) -> Result<Self> {
        let root =
            std::path::absolute(root).with_action(|| format!("resolve the state root {root:?}"))?;
        Ok(Self { root })
    }

    /// Creates a container in the tier that the bundle asks for, or at `floor` if that is higher.
    /// Its process is a child of the caller. After a failure nothing is left.
    pub fn create(
        &self,
        id: &str,
        bundle: Bundle,
        floor: Choice,
        config: &Config,
        options: CreateOptions,
    ) -> Result<(Container, Launched)> {
        let folder = Folder::of(&self.root, id)?;
        let Choice { tier, reason } = floor.for_spec(&bundle.spec)?;
        log::debug!("container {id} runs in the {tier} tier because of {reason}");
        check::require(tier, config)?;
        let confinement = Confinement::of(&bundle.spec)?;
        Container::create(folder, id, bundle, tier, &confinement, config, options)
    }

    pub fn load(&self, id: &str) -> Result<Container> {
        Container::load(Folder::of(&self.root, id)?)
    }

    /// Every container, by ID. One whose state cannot be read is left out with a warning.
    pub fn list(&self) -> Result<Vec<Container>> {
        let entries = match self.root.read_dir() {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
            other => other.with_action(|| format!("open {}", self.root.display()))?,
        };
        let mut ids: Vec<String> = entries
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok())
            .collect();
        ids.sort();
        let load = |id: &String| match self.load(id) {
            Ok(container) => Some(container),
            Err(Error::NotFound | Error::InvalidId(_)) => None,
            Err(error) => {
                log::warn!("load container {id}: {error}");
                None
            }
        };
        Ok(ids.iter().filter_map(load).collect())
    }

    /// Deletes a stopped or created container. With `force`, it kills a running one, and a missing one is no error.
    pub fn delete(&self, id: &str, force: bool) -> Result<()> {
        let folder = Folder::of(&self.root, id)?;
        let outcome = match Container::load(folder.clone()) {
            // Either a `create` has only just begun, and we wait for it, or it was killed there.
            Err(Error::NotFound) => {
                folder
                    .lock()
                    .and_then(|lock| match Container::load(folder.clone()) {
                        Err(Error::NotFound) if folder.is_unrecorded_leftover() => {
                            folder.remove(lock).and(Err(Error::NotFound))
                        }
                        loaded => {
                            drop(lock);
                            loaded?.delete(force)
                        }
                    })
            }
            loaded => loaded?.delete(force),
        };
        match outcome {
            Err(Error::NotFound) if force => Ok(()),
            other => other,
        }
    }
}
