//! The parts of a policy's state that are in a container's record or in a checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use runtier_container::ProcessId;
use runtier_gateway_protocol::Authority;
use serde::{Deserialize, Serialize};

/// For each variable. They all have to fit in one order to the gateway.
const MAX_INHERITED: usize = 32;

/// What a container's record says of its namespace's policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PolicyLink {
    /// The owner's folder.
    pub owner: PathBuf,
    /// Tells the owner's denial from any other, and the owner from a later one with its ID.
    pub token: u64,
    /// The namespace's cookie, once it is known.
    pub network: Option<u64>,
    /// Where the owner found the namespace, if it did not make it.
    pub path: Option<PathBuf>,
    /// Only in the owner's record.
    pub gateway: Option<ProcessId>,
}

/// The part that a checkpoint keeps, since its processes have seen it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SavedPolicy {
    pub policy: String,
    /// What the owner's bundle named. It and a pod's later containers still do after a switch.
    pub first_policy: String,
    /// For every variable that any policy has had, so that switching back revives them.
    pub placeholders: BTreeMap<String, String>,
    /// Those of the sandboxes that this one is a fork of, which its processes may still use.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inherited: BTreeMap<String, Vec<String>>,
    pub authority: Option<Authority>,
    /// A guest that was saved without a policy cannot gain the mount.
    pub has_trust_file: bool,
    /// The owner's, since a guest can neither gain nor lose a mount.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub covers: Vec<Cover>,
}

impl SavedPolicy {
    pub fn goes_by(&self, name: &str) -> bool {
        name == self.policy || name == self.first_policy
    }

    /// For a fork, which gets placeholders of its own.
    pub fn forked(mut self) -> Self {
        for (variable, placeholder) in std::mem::take(&mut self.placeholders) {
            let all = self.inherited.entry(variable).or_default();
            // The first processes are the likeliest to last.
            if all.len() == MAX_INHERITED {
                all.remove(MAX_INHERITED / 2);
            }
            all.push(placeholder);
        }
        self
    }

    pub fn new(has_trust_file: bool) -> Self {
        Self {
            policy: String::new(),
            first_policy: String::new(),
            placeholders: BTreeMap::new(),
            inherited: BTreeMap::new(),
            authority: None,
            has_trust_file,
            covers: Vec::new(),
        }
    }
}

/// A copy of one of the image's stores of certificates, which is mounted over it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cover {
    /// In the container.
    pub path: PathBuf,
    pub is_folder: bool,
    /// The bundles and keystores that it is or holds.
    pub stores: BTreeSet<PathBuf>,
}
