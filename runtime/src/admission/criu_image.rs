//! The record that makes a folder of CRIU's images a checkpoint. It is written last.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use runtier_container::Context;
use runtier_container::criu::Outside;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::host::input::read_limited;
use crate::host::large_files::create_private;
use crate::model::{Architecture, Error, Result, Tier};
use crate::state::earlier_image::{RECORD as FILE, is_image};
use crate::state::{Checkpoint, SavedPolicy};

pub const VERSION: u32 = 1;
/// CRIU writes it into every image.
const INVENTORY: &str = "inventory.img";

/// What the saved processes are under, by the name of the field that asks for it.
pub type Terms = BTreeMap<String, Value>;

#[derive(Serialize, Deserialize)]
pub struct Record {
    pub version: u32,
    #[serde(default, skip_serializing_if = "Architecture::is_default")]
    pub architecture: Architecture,
    pub tier: Tier,
    pub terms: Terms,
    pub policy: Option<SavedPolicy>,
    pub outside: Outside,
    /// Of each image. CRIU never ends if it meets one that was cut short.
    pub sizes: BTreeMap<String, u64>,
}

pub struct CriuImage {
    pub dir: PathBuf,
    pub record: Record,
}

impl CriuImage {
    /// For a container in `tier`, which the image's policy may yet raise.
    pub fn read(dir: &Path, tier: Tier) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let path = dir.join(FILE);
        if !path.exists() {
            return Err(why_not(dir, tier));
        }
        // Not read as a spec is, which would drop the empty values.
        let bytes = read_limited(&path).with_action(|| format!("read {}", path.display()))?;
        let damaged = |error| Error::file(&path, error);
        let header: Header = serde_json::from_slice(&bytes).map_err(damaged)?;
        match header.version {
            VERSION => {
                let record: Record = serde_json::from_slice(&bytes).map_err(damaged)?;
                (record.architecture.check()).map_err(|reason| Error::file(dir, reason))?;
                record.check_sizes(dir)?;
                let dir = dir.into();
                Ok(Self { dir, record })
            }
            other => Err(Error::file(
                path,
                format_args!(
                    "checkpoint format {other} is not known to this runtier, which reads up to {VERSION}"
                ),
            )),
        }
    }

    pub fn policy(&self) -> Option<SavedPolicy> {
        self.record.policy.clone()
    }
}

fn why_not(dir: &Path, tier: Tier) -> Error {
    match Checkpoint::read(dir, tier) {
        // It is a guest's, and the error names both tiers.
        Err(Error::File { path, reason }) if path == dir => Error::File { path, reason },
        _ if dir.join(INVENTORY).exists() => Error::file(
            dir,
            format_args!(
                "these images have no {FILE}: they are a pre-dump, an unfinished checkpoint or another runtime's"
            ),
        ),
        _ => Error::file(dir, "there is no checkpoint here"),
    }
}

impl Record {
    fn check_sizes(&self, dir: &Path) -> Result<()> {
        for (name, size) in &self.sizes {
            let path = dir.join(name);
            if path.metadata().ok().map(|file| file.len()) != Some(*size) {
                let reason = "this part of the checkpoint is missing, truncated or damaged";
                return Err(Error::file(path, reason));
            }
        }
        Ok(())
    }

    /// Adds the sizes.
    pub fn publish(mut self, dir: &Path) -> runtier_container::Result<()> {
        let (draft, path) = (dir.join(format!(".{FILE}")), dir.join(FILE));
        let mut write = || -> io::Result<()> {
            // The images are about to be the only copy.
            for entry in fs::read_dir(dir)? {
                let entry = entry?;
                let name = entry.file_name().to_string_lossy().into_owned();
                if is_image(&entry)? {
                    File::open(entry.path())?.sync_all()?;
                    self.sizes.insert(name, entry.metadata()?.len());
                }
            }
            let _ = fs::remove_file(&draft);
            let mut file = create_private(&draft)?;
            file.write_all(&serde_json::to_vec(&self)?)?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            File::open(dir)?.sync_all()
        };
        write().with_action(|| format!("write {}", path.display()))
    }
}
