//! A container's `state.json`.

use std::path::PathBuf;

use runtier_container::ProcessId;
use runtier_container::cgroup::Cgroup;
use serde::{Deserialize, Serialize};

use super::policy::PolicyLink;
use crate::model::{Tier, WasmConfig};

/// Covers every file in the folder. A change that older state lacks a default for needs a new number and a migration.
pub const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub version: u32,
    pub id: String,
    pub bundle: PathBuf,
    pub tier: Tier,
    /// RFC 3339.
    pub created: String,
    pub cgroup: Cgroup,
    /// The process that the engine sees: the workload's first, or a guest's supervisor or proxy process.
    pub process: Option<ProcessId>,
    #[serde(default)]
    pub no_new_keyring: bool,
    /// For a member of a pod with its own kernel, the container whose guest it runs in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sandbox: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<PolicyLink>,
    /// Its audit log.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub audit: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// For an exec too.
    #[serde(default)]
    pub wasm: WasmConfig,
    /// Whether `create` ran to its end.
    pub complete: bool,
}
