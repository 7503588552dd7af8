//! The folder of templates. Each is a folder that gets its name when it is whole, so users take no
//! lock. Whoever adds or removes one holds the lock on the store.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use runtier_vmm::Image;
use serde::{Deserialize, Serialize};

use super::key::{Key, Stamp};
use crate::backend::vm::settings::Settings;
use crate::host::large_files::{ReadOnlyFolder, create_private};
use crate::model::VmConfig;

const DEFAULT_LIMIT_MIB: u64 = 1024;
const PARTS: [&str; 3] = ["state", "memory", "notes"];
/// Its modification time is when the template was last used.
const RECORD: &str = "template.json";
const DRAFT: &str = "draft";

pub struct Store {
    dir: PathBuf,
    limit_bytes: u64,
}

#[derive(Serialize, Deserialize)]
struct Record {
    key: Key,
    /// Reading the parts to check them would take longer than a boot.
    stamps: [Stamp; 3],
    /// Why no guest would start from it.
    flaw: Option<String>,
    settings: Option<Settings>,
}

pub struct Parts {
    pub image: Image,
    /// On the clone that tried it out.
    pub notes: File,
}

pub struct Found {
    pub parts: Parts,
    /// The host's sysctls that its guest has taken.
    pub settings: Option<Settings>,
}

pub struct Entry {
    pub name: String,
    /// Absent if the template is damaged, or of a format that this program does not know.
    pub key: Option<Key>,
    pub is_flawed: bool,
    pub bytes: u64,
    pub used: SystemTime,
}

pub struct Locked<'a> {
    store: &'a Store,
    lock: File,
}

impl Store {
    pub fn new(config: &VmConfig) -> Self {
        let limit_mib = config.max_template_mib.unwrap_or(DEFAULT_LIMIT_MIB);
        Self {
            dir: config.template_dir().to_owned(),
            limit_bytes: limit_mib.saturating_mul(1 << 20),
        }
    }

    pub fn dir(&self) -> &Path {
        &self.dir
    }

    pub fn find(&self, key: &Key) -> Option<Result<Found, String>> {
        self.check_private().ok()?;
        let (found, parts) = self.open(&key.name()).ok()?;
        let record = File::open(self.dir.join(key.name()).join(RECORD));
        let _ = record.and_then(|record| record.set_modified(SystemTime::now()));
        let settings = found.settings;
        (found.key == *key).then(|| found.flaw.map_or(Ok(Found { parts, settings }), Err))
    }

    fn open(&self, name: &str) -> io::Result<(Record, Parts)> {
        let folder = ReadOnlyFolder::open(&self.dir.join(name))?;
        let record: Record = serde_json::from_str(&io::read_to_string(folder.file(RECORD)?)?)?;
        let files = open_parts(&folder)?;
        if stamps(&files)? != record.stamps {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok((record, parts_of(files)))
    }

    /// The most recently used first.
    pub fn entries(&self) -> io::Result<Vec<Entry>> {
        let describe = |name: String| {
            let file = |file: &str| self.dir.join(&name).join(file).metadata().ok();
            let parts = PARTS.into_iter().filter_map(file);
            let used = file(RECORD).and_then(|record| record.modified().ok());
            let record = self.open(&name).ok().map(|(record, _)| record);
            Entry {
                is_flawed: record.as_ref().is_some_and(|record| record.flaw.is_some()),
                key: record.map(|record| record.key),
                bytes: parts.map(|part| part.blocks() * 512).sum(),
                used: used.unwrap_or(SystemTime::UNIX_EPOCH),
                name,
            }
        };
        let names = match fs::read_dir(&self.dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            listed => listed?.flatten(),
        };
        let names = names.filter_map(|entry| entry.file_name().into_string().ok());
        // A mistyped folder must not lose a stranger's files.
        let is_ours = |name: &String| name.len() == 16 && u64::from_str_radix(name, 16).is_ok();
        let mut entries: Vec<_> = names.filter(is_ours).map(describe).collect();
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.used));
        Ok(entries)
    }

    pub fn lock(&self) -> io::Result<Locked<'_>> {
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(&self.dir)?;
        self.check_private()?;
        let lock = File::open(&self.dir)?;
        lock.lock()?;
        Ok(Locked { store: self, lock })
    }

    /// Whoever can write a template chooses the kernel of other people's sandboxes.
    fn check_private(&self) -> io::Result<()> {
        let folder = self.dir.metadata()?;
        if folder.uid() == 0 && folder.mode() & 0o022 == 0 {
            Ok(())
        } else {
            Err(io::Error::other("users other than root can write to it"))
        }
    }
}

impl Locked<'_> {
    /// Empty files to save a guest to, in a folder that is also free to mount on.
    pub fn draft(&self) -> io::Result<(PathBuf, Parts)> {
        self.discard_draft();
        let dir = self.store.dir.join(DRAFT);
        DirBuilder::new().mode(0o700).create(&dir)?;
        let [state, memory, notes] = PARTS.map(|part| create_private(&dir.join(part)));
        Ok((dir, parts_of([state?, memory?, notes?])))
    }

    pub fn read_draft(&self) -> io::Result<Image> {
        open_parts(&ReadOnlyFolder::open(&self.store.dir.join(DRAFT))?)
            .map(|files| parts_of(files).image)
    }

    /// Makes the draft the template for `key`, and removes those used longest ago to make room.
    pub fn publish(
        &self,
        key: &Key,
        Found { parts, settings }: Found,
        flaw: Option<String>,
    ) -> io::Result<()> {
        let files = [
            parts.image.state.into(),
            parts.image.memory.into(),
            parts.notes,
        ];
        files.iter().try_for_each(File::sync_all)?;
        let record = Record {
            key: key.clone(),
            stamps: stamps(&files)?,
            flaw,
            settings,
        };
        let (dir, name) = (&self.store.dir, key.name());
        fs::write(dir.join(DRAFT).join(RECORD), serde_json::to_vec(&record)?)?;
        self.remove(&name)?;
        fs::rename(dir.join(DRAFT), dir.join(&name))?;

        let mut total = 0;
        for entry in self.store.entries()? {
            total += entry.bytes;
            if total > self.store.limit_bytes && entry.name != name {
                self.remove(&entry.name)?;
            }
        }
        Ok(())
    }

    /// Guests that were started from it keep their mapping.
    pub fn remove(&self, name: &str) -> io::Result<()> {
        match fs::remove_dir_all(self.store.dir.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }

    fn discard_draft(&self) {
        let dir = self.store.dir.join(DRAFT);
        for file in PARTS.into_iter().chain([RECORD]) {
            let _ = fs::remove_file(dir.join(file));
        }
        let _ = fs::remove_dir(dir);
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.discard_draft();
        // A forked child may share the descriptor, so closing it would not be enough.
        let _ = self.lock.unlock();
    }
}

fn open_parts(folder: &ReadOnlyFolder) -> io::Result<[File; 3]> {
    let [state, memory, notes] = PARTS.map(|part| folder.file(part));
    Ok([state?, memory?, notes?])
}

fn stamps(files: &[File; 3]) -> io::Result<[Stamp; 3]> {
    let [state, memory, notes] = files.each_ref().map(File::metadata);
    Ok([state?, memory?, notes?].each_ref().map(Stamp::of))
}

fn parts_of([state, memory, notes]: [File; 3]) -> Parts {
    let (state, memory) = (state.into(), memory.into());
    let image = Image { state, memory };
    Parts { image, notes }
}
