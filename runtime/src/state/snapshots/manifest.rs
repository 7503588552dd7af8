//! `snapshot.json`, which describes a snapshot and names its other files.

use std::collections::{BTreeMap, BTreeSet};

use runtier_audit::sha256;
use serde::{Deserialize, Serialize};

use super::shape::Shape;
use crate::model::{Architecture, Bounds, Counters, Layout, Size};
use crate::state::policy::SavedPolicy;

pub const VERSION: u32 = 1;
pub const FILE: &str = "snapshot.json";
/// It holds the SHA-256 of that file.
pub const SUM_FILE: &str = "snapshot.sum";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub version: u32,
    pub architecture: Architecture,
    pub name: String,
    pub tenant: String,
    /// RFC 3339.
    pub created: String,
    pub size: Size,
    pub bounds: Bounds,
    pub counters: Counters,
    pub policy: Option<SavedPolicy>,
    /// The sandbox's own comes first.
    pub containers: Vec<SavedContainer>,
    /// The names of all the members that the pod had had, such as its init containers.
    pub other_members: BTreeSet<String>,
    /// Of each other file, by its name.
    pub checksums: BTreeMap<String, u32>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedContainer {
    pub id: String,
    pub shape: Shape,
    pub layout: Layout,
    /// What the guest knows it and each of its sources by.
    pub key: u32,
    pub entries: Vec<String>,
    /// If its root is an overlay, a digest of each layer of the image, from the top down.
    pub layers: Option<Vec<String>>,
    /// The device and the inode of its root.
    pub root: (u64, u64),
}

/// The last two are of the root of the container with this place.
#[derive(Clone, Copy)]
pub enum Part {
    State,
    Memory,
    Disk,
    Files(usize),
    Data(usize),
}

impl Part {
    pub fn name(self) -> String {
        match self {
            Self::State => "state".into(),
            Self::Memory => "memory".into(),
            Self::Disk => "disk".into(),
            Self::Files(place) => format!("root-{place}.files"),
            Self::Data(place) => format!("root-{place}.data"),
        }
    }
}

/// Whether a snapshot can have a file of this name.
pub fn is_file_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || ".-".contains(c);
    name.starts_with(|c: char| c.is_ascii_lowercase()) && name.chars().all(is_plain)
}

impl Manifest {
    /// From the bytes of the two files. The error is a clause about the snapshot.
    pub fn decode(json: &[u8], sum: &[u8]) -> Result<Self, String> {
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let damaged = |cause: &dyn std::fmt::Display| format!("it is damaged: {FILE}: {cause}");
        let Header { version } = serde_json::from_slice(json).map_err(|it| damaged(&it))?;
        if version > VERSION {
            return Err(format!(
                "it has format {version}, which is newer than this runtier reads ({VERSION})"
            ));
        }
        if sum.trim_ascii() != sha256(json).as_bytes() {
            return Err(damaged(&"its checksum is wrong"));
        }
        let manifest: Self = serde_json::from_slice(json).map_err(|it| damaged(&it))?;
        manifest.architecture.check()?;
        // An imported one may hold anything, and these are used as paths.
        let mut entries = manifest.containers.iter().flat_map(|it| &it.entries);
        let is_possible = entries.all(|it| {
            it.parse()
                .is_ok_and(|number: usize| number < manifest.counters.entries)
        }) && manifest.checksums.keys().all(|it| is_file_name(it))
            && manifest.containers.first().is_some_and(|it| it.key == 1)
            && manifest
                .size
                .memory_mib
                .max(manifest.counters.entries as u64)
                < 1 << 32;
        is_possible
            .then_some(manifest)
            .ok_or_else(|| damaged(&"it is impossible"))
    }

    /// The place of the saved member that a container stands for, among those not `taken`.
    pub fn member_like(&self, id: &str, shape: &Shape, taken: &[usize]) -> Option<usize> {
        let free =
            || (self.containers.iter().enumerate().skip(1)).filter(|it| !taken.contains(&it.0));
        let is_like = |saved: &Shape| {
            saved.name == shape.name && (shape.name.is_some() || saved.command == shape.command)
        };
        let found = free()
            .find(|it| it.1.id == id)
            .or_else(|| free().find(|it| is_like(&it.1.shape)));
        found.map(|(place, _)| place)
    }

    pub fn is_of_a_pod(&self) -> bool {
        self.containers.len() > 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_is_read_whole() {
        let json = include_bytes!("../../../fixtures/snapshot-1/snapshot.json");
        let sum = include_bytes!("../../../fixtures/snapshot-1/snapshot.sum");
        let read = serde_json::to_value(Manifest::decode(json, sum).unwrap()).unwrap();
        assert_eq!(
            read,
            serde_json::from_slice::<serde_json::Value>(json).unwrap()
        );
    }
}
