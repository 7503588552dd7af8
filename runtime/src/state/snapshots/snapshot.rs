//! One stored snapshot, open for reading.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use runtier_container::describe;

use super::manifest::{FILE, Manifest, Part, SUM_FILE};
use crate::host::large_files::ReadOnlyFolder;
use crate::host::verified::is_intact;
use crate::model::{Error, Result};

/// Far more than a pod's manifest takes.
const MAX_MANIFEST: u64 = 16 << 20;

/// It stays the same one, even if its name passes to another.
pub struct Snapshot {
    pub name: String,
    pub manifest: Manifest,
    folder: ReadOnlyFolder,
}

pub fn error(name: &str, reason: impl Display) -> Error {
    Error::Snapshot {
        name: name.into(),
        reason: reason.to_string(),
    }
}

impl Snapshot {
    pub(super) fn open(dir: &Path, name: &str) -> Result<Self> {
        let folder = ReadOnlyFolder::open(dir).map_err(|it| error(name, describe(&it)))?;
        let read = |file| {
            let mut bytes = Vec::new();
            let read = folder
                .file(file)
                .and_then(|it| it.take(MAX_MANIFEST).read_to_end(&mut bytes));
            read.map(|_| bytes)
                .map_err(|it| error(name, damaged(file, &it)))
        };
        let manifest = Manifest::decode(&read(FILE)?, &read(SUM_FILE).unwrap_or_default());
        Ok(Self {
            name: name.into(),
            manifest: manifest.map_err(|it| error(name, it))?,
            folder,
        })
    }

    pub fn error(&self, reason: impl Display) -> Error {
        error(&self.name, reason)
    }

    /// Checked, and where a VMM cannot change it.
    pub fn part(&self, part: Part) -> Result<File> {
        self.checked(&part.name())
    }

    pub(super) fn checked(&self, name: &str) -> Result<File> {
        let open = || {
            let (file, expected) = (self.folder.file(name)?, self.manifest.checksums.get(name));
            match expected.map(|it| is_intact(&file, *it)).transpose()? {
                Some(true) => Ok(file),
                _ => Err(io::Error::other("its checksum is wrong")),
            }
        };
        open().map_err(|it| self.error(damaged(name, &it)))
    }

    pub(super) fn unchecked(&self, name: &str) -> Result<File> {
        (self.folder.file(name)).map_err(|it| self.error(damaged(name, &it)))
    }
}

fn damaged(file: &str, cause: &io::Error) -> String {
    format!("it is damaged: {file}: {}", describe(cause))
}
