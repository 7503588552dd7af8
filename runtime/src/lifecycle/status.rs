//! A container's status. It is never stored: each answer comes from the live process.

use std::os::unix::fs::MetadataExt;

use runtier_container::spec::SpecExt;

use super::backends::backend_of;
use crate::egress;
use crate::model::{Result, State, Status};
use crate::state::Container;

pub fn status(container: &Container) -> Result<Status> {
    if container.is_being_created() {
        return Ok(Status::Creating);
    }
    settled_status(container)
}

/// The status for a caller that holds the lock, and so knows that no `create` is under way.
pub fn settled_status(container: &Container) -> Result<Status> {
    let Some(process) = container.process()?.filter(|_| container.record.complete) else {
        return Ok(Status::Stopped);
    };
    let status = backend_of(container.tier()).status(container);
    if process.has_exited()? {
        Ok(Status::Stopped)
    } else {
        Ok(status)
    }
}

pub fn state(container: &Container) -> Result<State> {
    let status = status(container)?;
    let process = container
        .record
        .process
        .filter(|_| status != Status::Stopped);
    Ok(State {
        oci_version: container.spec.version().clone(),
        id: container.record.id.clone(),
        pid: process.map_or(0, |process| process.pid),
        status,
        bundle: container.record.bundle.clone(),
        rootfs: container.spec.rootfs()?.to_owned(),
        created: container.record.created.clone(),
        annotations: container
            .spec
            .annotations()
            .clone()
            .into_iter()
            .flatten()
            .collect(),
        owner: container
            .dir()
            .metadata()
            .map(|folder| user_name(folder.uid()))
            .unwrap_or_default(),
        tier: container.tier(),
        policy: egress::policy_in_force(container)?,
        suspended: process.is_some() && container.is_suspended(),
    })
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
