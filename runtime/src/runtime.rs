//! The containers under one state root.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use runtier_container::{Context, Launched};

use crate::admission::{Admission, Standing, examine};
use crate::egress::{self, Identity};
use crate::hardened::{self, Explanation};
use crate::store::Folder;
use crate::{
    Bundle, Choice, Config, Container, CreateOptions, Error, Placement, Result, Tier, check, vm,
};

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
        mut bundle: Bundle,
        floor: Choice,
        config: &Config,
        options: CreateOptions,
    ) -> Result<(Container, Launched)> {
        let folder = Folder::of(&self.root, id)?;
        let image = options.restore.as_deref();
        let identity = Identity::of(id, &bundle.dir, &bundle.spec);
        let spec = &mut bundle.spec;
        let mut standing = Standing::of(spec, &identity, floor, image, self, config)?;
        if let Some(guard) = &mut standing.guard {
            egress::check_io(&options.io)?;
            guard.issue_placeholders(&identity)?;
        }
        let config = &*standing.tighten(config);
        let Choice { tier, reason } = &standing.place.choice;
        log::debug!("container {id} runs in the {tier} tier because of {reason}");
        bundle.check_sources(*tier)?;
        check::require(*tier, config)?;
        let admission = Admission::of(bundle, standing, id, &self.root, options.placement, config)?;
        Container::create(folder, id, admission, config, options)
    }

    /// The tier that [`Self::create`] would choose, and what it would change or refuse. Changes nothing.
    pub fn explain(
        &self,
        bundle: &Bundle,
        floor: Choice,
        config: &Config,
        placement: Placement,
    ) -> Result<Explanation> {
        let spec = &mut bundle.spec.clone();
        let identity = Identity::of("explain", &bundle.dir, spec);
        let standing = Standing::of(spec, &identity, floor, None, self, config)?;
        let config = &*standing.tighten(config);
        let Choice { tier, reason } = standing.place.choice;
        bundle.check_sources(tier)?;
        let (mut changes, mut refusals) = (Vec::new(), Vec::new());
        if tier > Tier::Plain {
            let facts = examine(spec, "explain", &self.root, placement, config)?;
            match hardened::judge(tier, spec, &facts, &config.hardened) {
                Ok(accepted) => changes = accepted.changes,
                Err(found) => refusals = found,
            }
        }
        if tier == Tier::Vm && refusals.is_empty() {
            vm::check_spec(spec, &standing.place.role, config)?;
        }
        Ok(Explanation {
            tier,
            reason,
            changes,
            refusals,
        })
    }

    pub fn load(&self, id: &str) -> Result<Container> {
        Container::load(Folder::of(&self.root, id)?)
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

    /// Deletes a stopped or created container. With `force`, it kills a running one, and a missing one is no error.
    pub fn delete(&self, id: &str, force: bool) -> Result<()> {
        let folder = Folder::of(&self.root, id)?;
        let found = match Container::load(folder.clone()) {
            Err(Error::NotFound) => await_record(folder),
            Err(error) if force && folder.is_emptied() => remove_emptied(folder, &error),
            loaded => loaded,
        };
        match found.and_then(|container| container.delete(force)) {
            Err(Error::NotFound) if force => Ok(()),
            other => other,
        }
    }
}

/// For a folder with no record. Either a `create` has only just begun, and we wait for it, or it
/// was killed there, and we remove what it left.
fn await_record(folder: Folder) -> Result<Container> {
    let lock = folder.lock()?;
    match Container::load(folder.clone()) {
        Err(Error::NotFound) if folder.is_unrecorded_leftover() => {
            folder.remove(lock).and(Err(Error::NotFound))
        }
        loaded => loaded,
    }
}

fn remove_emptied(folder: Folder, unread: &Error) -> Result<Container> {
    let lock = folder.lock()?;
    // A rival may have removed it, and the ID have been taken again.
    if !folder.is_emptied() {
        return Container::load(folder);
    }
    log::warn!("removing a container whose state the host lost in a crash: {unread}");
    folder.remove(lock).and(Err(Error::NotFound))
}
