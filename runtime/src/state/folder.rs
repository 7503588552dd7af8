//! A container's folder under the state root.
//!
//! Files are replaced whole, so readers take no lock. Whoever changes the container holds the
//! lock on the folder.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use runtier_container::Context;
use rustix::mount::{UnmountFlags, unmount};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::record::{FORMAT_VERSION, Record};
use crate::model::{Error, Result};

pub const RECORD_FILE: &str = "state.json";
/// The spec as it is in force: paths resolved, the tier's changes made, updates merged.
pub const SPEC_FILE: &str = "spec.json";
pub const CONFINEMENT_FILE: &str = "confinement.json";

#[derive(Clone, Debug)]
pub struct Folder(PathBuf);

pub struct Lock(File);

impl Drop for Lock {
    fn drop(&mut self) {
        // A forked child may share the descriptor, so closing it would not be enough.
        let _ = self.0.unlock();
    }
}

impl Folder {
    pub fn of(root: &Path, id: &str) -> Result<Self> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_+-.".contains(c);
        if matches!(id, "" | "." | "..") || id.len() > 255 || !id.chars().all(allowed) {
            return Err(Error::InvalidId(id.to_owned()));
        }
        Ok(Self(root.join(id)))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Makes the folder. Of several callers, exactly one succeeds.
    pub fn claim(&self) -> Result<Lock> {
        let root = self.0.parent().unwrap_or(&self.0);
        let mut private = DirBuilder::new();
        private
            .mode(0o700)
            .recursive(true)
            .create(root)
            .with_action(|| format!("create the state root {}", root.display()))?;
        match private.recursive(false).create(&self.0) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => return Err(Error::Exists),
            other => other.with_action(|| format!("create {}", self.0.display()))?,
        }
        let lock = self.lock()?;
        // Before we had the lock, one caller may have deleted the folder and another claimed it.
        let record = self.0.join(RECORD_FILE);
        if (record.try_exists()).with_action(|| format!("look for {}", record.display()))? {
            Err(Error::Exists)
        } else {
            Ok(lock)
        }
    }

    pub fn lock(&self) -> Result<Lock> {
        let dir = match File::open(&self.0) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Err(Error::NotFound),
            other => other.with_action(|| format!("open {}", self.0.display()))?,
        };
        dir.lock()
            .with_action(|| format!("lock {}", self.0.display()))?;
        match (dir.metadata(), fs::metadata(&self.0)) {
            (Ok(held), Ok(named)) if held.ino() == named.ino() && held.nlink() > 0 => Ok(Lock(dir)),
            _ => Err(Error::NotFound),
        }
    }

    pub fn is_locked(&self) -> bool {
        File::open(&self.0)
            .is_ok_and(|dir| matches!(dir.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    pub fn write(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write_after(name, value, || Ok(()))
    }

    /// For a file that records `change`, which is made only once the file is known to fit on the disk.
    pub fn write_after(
        &self,
        name: &str,
        value: &impl Serialize,
        change: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let (path, temporary) = (self.0.join(name), self.0.join(format!(".{name}")));
        let json = serde_json::to_vec(value).map_err(|error| Error::file(&path, error))?;
        let action = || format!("write {}", path.display());
        let write = || {
            fs::write(&temporary, json).with_action(action)?;
            change()?;
            Ok(fs::rename(&temporary, &path).with_action(action)?)
        };
        write().inspect_err(|_| drop(fs::remove_file(&temporary)))
    }

    /// For a file that must change even on a full disk, where its own blocks take the new text. A
    /// reader that comes during that one write gets an error.
    pub fn rewrite(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.write(name, value).or_else(|refusal| {
            let overwrite = || {
                let file = File::options().write(true).open(self.0.join(name))?;
                let (mut json, length) = (serde_json::to_vec(value)?, file.metadata()?.len());
                let old = usize::try_from(length).map_err(std::io::Error::other)?;
                // Any growth comes first, so that its failure leaves the old text whole.
                file.write_all_at(&vec![b' '; json.len().saturating_sub(old)], length)?;
                json.resize(json.len().max(old), b' ');
                file.write_all_at(&json, 0)
            };
            overwrite().map_err(|_| refusal)
        })
    }

    pub fn read<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        self.decode(name, &self.read_bytes(name)?)
    }

    pub fn read_record(&self) -> Result<Record> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let json = self.read_bytes(RECORD_FILE)?;
        match self.decode::<Header>(RECORD_FILE, &json)?.version {
            FORMAT_VERSION => {
                let mut record: Record = self.decode(RECORD_FILE, &json)?;
                record.cgroup.forget_if_taken();
                Ok(record)
            }
            other => Err(Error::file(
                self.0.join(RECORD_FILE),
                format_args!(
                    "state format {other} is not known to this runtier, which reads format {FORMAT_VERSION}"
                ),
            )),
        }
    }

    fn read_bytes(&self, name: &str) -> Result<Vec<u8>> {
        let path = self.0.join(name);
        match fs::read(&path) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                Err(Error::NotFound)
            }
            other => Ok(other.with_action(|| format!("read {}", path.display()))?),
        }
    }

    fn decode<T: DeserializeOwned>(&self, name: &str, json: &[u8]) -> Result<T> {
        serde_json::from_slice(json).map_err(|error| Error::file(self.0.join(name), error))
    }

    /// Whether it holds only what a `create` writes before its record. A mistyped `--root` must
    /// not make `delete` remove a stranger's folder.
    pub fn is_unrecorded_leftover(&self) -> bool {
        let is_ours = |name: &str| {
            [RECORD_FILE, SPEC_FILE, CONFINEMENT_FILE].contains(&name.trim_start_matches('.'))
        };
        fs::read_dir(&self.0).is_ok_and(|mut entries| {
            entries.all(|entry| entry.is_ok_and(|it| it.file_name().to_str().is_some_and(is_ours)))
        })
    }

    /// Whether the host went down before the files had reached the disk. Nothing else leaves one
    /// empty, so no process of the container is left.
    pub fn is_emptied(&self) -> bool {
        let length = |name| fs::metadata(self.0.join(name)).map(|file| file.len());
        matches!(
            [RECORD_FILE, SPEC_FILE, CONFINEMENT_FILE].map(length),
            [Ok(0), Ok(_), Ok(_)] | [Ok(_), Ok(0), Ok(_)]
        )
    }

    pub fn remove(&self, _held: Lock) -> Result<()> {
        // The record goes last, so that an interrupted removal can be repeated.
        for entry in fs::read_dir(&self.0).into_iter().flatten().flatten() {
            if ![RECORD_FILE, SPEC_FILE]
                .iter()
                .any(|name| entry.file_name() == *name)
            {
                let _ = fs::remove_file(entry.path()).or_else(|_| {
                    // The covers of certificates are in a tmpfs.
                    let _ = unmount(entry.path(), UnmountFlags::DETACH | UnmountFlags::NOFOLLOW);
                    fs::remove_dir_all(entry.path())
                });
            }
        }
        Ok(fs::remove_dir_all(&self.0).with_action(|| format!("remove {}", self.0.display()))?)
    }
}
