//! The file that makes a folder a checkpoint. It is written last, and names the others.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use runtier_container::Context;
use serde::{Deserialize, Serialize};

use super::policy::SavedPolicy;
use crate::host::large_files::create_private;
use crate::host::read_json;
use crate::model::{Architecture, Bounds, Error, Layout, Result, Size, Tier};

pub const VERSION: u32 = 2;
const FILE: &str = "checkpoint.json";
const PREFIX: &str = "guest-";

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub version: u32,
    #[serde(default, skip_serializing_if = "Architecture::is_default")]
    pub architecture: Architecture,
    #[serde(default = "vm", skip_serializing_if = "is_vm")]
    pub tier: Tier,
    /// In the names of its files, so that an older checkpoint in the folder stays whole until this one is.
    pub generation: u64,
    /// Only a guest under KVM has these two.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub size: Option<Size>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bounds: Option<Bounds>,
    pub layout: Layout,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<SavedPolicy>,
    /// Whether the guest's agent does.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub knows_snapshots: bool,
    /// Of each part but the state, which has its own. Format 1 has none.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub checksums: BTreeMap<Part, u32>,
}

fn vm() -> Tier {
    Tier::Vm
}

fn is_vm(tier: &Tier) -> bool {
    *tier == vm()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    State,
    Memory,
    Disk,
    /// What was on its way through each standard stream, if anything.
    Input,
    Output,
    Errors,
    Draft,
    /// A folder that runsc writes in.
    Staging,
}

/// Its manifest is read once, or a newer checkpoint in the folder could come back under this one's policy.
#[derive(Debug)]
pub struct Checkpoint {
    pub dir: PathBuf,
    pub manifest: Manifest,
}

impl Checkpoint {
    /// For a container in `tier`.
    pub fn read(dir: &Path, tier: Tier) -> Result<Self> {
        let (dir, manifest) = (dir.to_owned(), Manifest::read(dir)?);
        (manifest.architecture.check()).map_err(|reason| Error::file(&dir, reason))?;
        if manifest.tier != tier {
            let saved = manifest.tier;
            let reason = format!(
                "the checkpoint is of the {saved} tier, and this container has the {tier} tier"
            );
            return Err(Error::file(dir, reason));
        }
        Ok(Self { dir, manifest })
    }
}

impl Part {
    pub const STREAMS: [Self; 3] = [Self::Input, Self::Output, Self::Errors];

    pub fn name(self, generation: u64) -> String {
        let kind = match self {
            Self::State => "state",
            Self::Memory => "memory",
            Self::Disk => "disk",
            Self::Input => "stdin",
            Self::Output => "stdout",
            Self::Errors => "stderr",
            Self::Draft => "json",
            Self::Staging => "staging",
        };
        format!("{PREFIX}{generation}.{kind}")
    }
}

impl Manifest {
    pub fn read(dir: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let path = dir.join(FILE);
        match read_json::<Header>(&path)?.version {
            1..=VERSION => read_json(&path),
            other => Err(Error::file(
                path,
                format_args!(
                    "checkpoint format {other} is not known to this runtier, which reads up to {VERSION}"
                ),
            )),
        }
    }

    /// The files that it names must be on the disk already.
    pub fn publish(&self, dir: &Path) -> Result<()> {
        let draft = dir.join(Part::Draft.name(self.generation));
        let write = || {
            let mut file = create_private(&draft)?;
            file.write_all(&serde_json::to_vec_pretty(self)?)?;
            file.sync_all()?;
            fs::rename(&draft, dir.join(FILE))?;
            File::open(dir)?.sync_all()
        };
        Ok(write().with_action(|| format!("write {}", dir.join(FILE).display()))?)
    }
}

/// Removes the parts of the generations that `is_unwanted`, and no other file.
pub fn remove_parts(dir: &Path, is_unwanted: impl Fn(u64) -> bool) {
    let generation_of = |name: &str| {
        let number = name.strip_prefix(PREFIX)?.split_once('.')?.0.parse().ok()?;
        let parts = [
            Part::State,
            Part::Memory,
            Part::Disk,
            Part::Draft,
            Part::Staging,
        ];
        (parts.iter().chain(&Part::STREAMS))
            .any(|part| part.name(number) == name)
            .then_some(number)
    };
    for entry in fs::read_dir(dir).into_iter().flatten().flatten() {
        let name = entry.file_name();
        if name
            .to_str()
            .and_then(generation_of)
            .is_some_and(&is_unwanted)
        {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fixture is what a release wrote. It never changes: a new format gets a new one.
    #[test]
    fn each_format_opens_whole() {
        for name in ["checkpoint-1", "checkpoint-1-policy", "checkpoint-2"] {
            let dir = Path::new(env!("CARGO_MANIFEST_DIR"))
                .join("fixtures")
                .join(name);
            let manifest = Manifest::read(&dir).unwrap();
            let written: serde_json::Value = read_json(&dir.join(FILE)).unwrap();
            assert_eq!(serde_json::to_value(&manifest).unwrap(), written);
            assert_eq!(manifest.size.unwrap().memory_mib, 128);
        }
    }
}
