//! The link from a container to the owner of its network's policy.

use std::path::PathBuf;

use runtier_container::ProcessId;
use serde::{Deserialize, Serialize};

use crate::{Container, Error, Result, Status};

/// What a container's record says of its namespace's policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tie {
    /// The owner's folder.
    pub(super) owner: PathBuf,
    /// Tells the owner's denial from any other, and the owner from a later one with its ID.
    pub(super) token: u64,
    /// The namespace's cookie, once it is known.
    pub(super) network: Option<u64>,
    /// Where the owner found the namespace, if it did not make it.
    pub(super) path: Option<PathBuf>,
    /// Only in the owner's record.
    pub(super) gateway: Option<ProcessId>,
}

impl Tie {
    pub(super) fn owner(&self) -> Result<Option<Container>> {
        match Container::in_dir(&self.owner) {
            Ok(owner) if owner.tie().is_some_and(|tie| tie.token == self.token) => Ok(Some(owner)),
            Ok(_) | Err(Error::NotFound) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// With its gateway running.
    pub(super) fn live_owner(&self) -> Result<Container> {
        let owner = self.owner()?;
        let gateway = owner.as_ref().and_then(|owner| owner.tie()?.gateway);
        match (owner, gateway.map(ProcessId::open).transpose()?.flatten()) {
            (Some(owner), Some(_)) if owner.status()? == Status::Creating => {
                Err(Error::Policy(format!("{} is still being created", owner.id())))
            }
            (Some(owner), Some(_)) => Ok(owner),
            _ => Err(Error::Policy(
                "the policy's gateway has stopped: delete every container in this network namespace".into(),
            )),
        }
    }
}
