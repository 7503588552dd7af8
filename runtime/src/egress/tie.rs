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

    /// One that `create` has finished with.
    pub(super) fn settled_owner(&self) -> Result<Container> {
        let owner = self.owner()?.ok_or_else(has_ended)?;
        if owner.status()? == Status::Creating {
            let reason = format!("{} is still being created", owner.id());
            return Err(Error::Policy(reason));
        }
        Ok(owner)
    }

    /// With its gateway running.
    pub(super) fn live_owner(&self) -> Result<Container> {
        let owner = self.settled_owner()?;
        if owner.process()?.is_none() {
            Err(has_ended())
        } else if owner.has_gateway()? {
            Ok(owner)
        } else {
            let reason = "the policy's gateway has stopped: `runtier policy apply` starts it again";
            Err(Error::Policy(reason.into()))
        }
    }
}

impl Container {
    pub(super) fn has_gateway(&self) -> Result<bool> {
        let gateway = self.tie().and_then(|tie| tie.gateway);
        Ok(gateway
            .map(ProcessId::open)
            .transpose()?
            .flatten()
            .is_some())
    }
}

fn has_ended() -> Error {
    let reason =
        "the policy's gateway has stopped: delete every container in this network namespace";
    Error::Policy(reason.into())
}
