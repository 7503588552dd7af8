//! A container's status. It is never stored: each answer comes from the live process.

use std::collections::BTreeMap;
use std::fmt;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use runtier_container::spec::SpecExt;
use serde::Serialize;

use super::Container;
use crate::{Result, Tier};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Creating,
    Created,
    Running,
    Paused,
    Stopped,
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&format!("{self:?}").to_lowercase())
    }
}

/// What `state` and `list` print: runc's fields in runc's order, and then runtier's own.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct State {
    pub oci_version: String,
    pub id: String,
    /// Zero once the container has stopped.
    pub pid: i32,
    pub status: Status,
    pub bundle: PathBuf,
    pub rootfs: PathBuf,
    pub created: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    pub owner: String,
    pub tier: Tier,
    /// The policy in force, which `policy apply` may have made another than the annotation's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policy: Option<String>,
}

impl Container {
    pub fn status(&self) -> Result<Status> {
        if !self.record.complete && self.folder.is_locked() {
            return Ok(Status::Creating);
        }
        self.settled_status()
    }

    /// The status for a caller that holds the lock, and so knows that no `create` is under way.
    pub(super) fn settled_status(&self) -> Result<Status> {
        let Some(process) = self.process()?.filter(|_| self.record.complete) else {
            return Ok(Status::Stopped);
        };
        let status = self.tier().backend().status(self);
        if process.has_exited()? {
            Ok(Status::Stopped)
        } else {
            status
        }
    }

    pub fn state(&self) -> Result<State> {
        let status = self.status()?;
        let process = self.record.process.filter(|_| status != Status::Stopped);
        Ok(State {
            oci_version: self.spec.version().clone(),
            id: self.record.id.clone(),
            pid: process.map_or(0, |process| process.pid),
            status,
            bundle: self.record.bundle.clone(),
            rootfs: self.spec.rootfs()?.to_owned(),
            created: self.record.created.clone(),
            annotations: self
                .spec
                .annotations()
                .clone()
                .into_iter()
                .flatten()
                .collect(),
            owner: self
                .dir()
                .metadata()
                .map(|folder| user_name(folder.uid()))
                .unwrap_or_default(),
            tier: self.tier(),
            policy: self.policy_in_force()?,
        })
    }
}

/// A static program cannot load the C library's name services, so only local users have names.
fn user_name(uid: u32) -> String {
    let users = std::fs::read_to_string("/etc/passwd").unwrap_or_default();
    let entry = users
        .lines()
        .find(|line| line.split(':').nth(2).and_then(|id| id.parse().ok()) == Some(uid));
    entry
        .and_then(|line| line.split(':').next())
        .map_or_else(|| format!("#{uid}"), str::to_owned)
}
