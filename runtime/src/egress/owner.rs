//! Finding the owner of a network's policy.

use runtier_container::ProcessId;

use crate::model::{Error, Result};
use crate::state::{Container, PolicyLink};

pub fn owner_of(link: &PolicyLink) -> Result<Option<Container>> {
    match Container::in_dir(&link.owner) {
        Ok(owner)
            if owner
                .policy_link()
                .is_some_and(|own| own.token == link.token) =>
        {
            Ok(Some(owner))
        }
        Ok(_) | Err(Error::NotFound) => Ok(None),
        Err(error) => Err(error),
    }
}

/// One that `create` has finished with.
pub fn settled_owner(link: &PolicyLink) -> Result<Container> {
    let owner = owner_of(link)?.ok_or_else(has_ended)?;
    if owner.is_being_created() {
        let reason = format!("{} is still being created", owner.id());
        return Err(Error::Policy(reason));
    }
    Ok(owner)
}

/// With its gateway running.
pub fn live_owner(link: &PolicyLink) -> Result<Container> {
    let owner = settled_owner(link)?;
    if owner.process()?.is_none() {
        Err(has_ended())
    } else if has_gateway(&owner)? {
        Ok(owner)
    } else {
        let reason = "the policy's gateway has stopped: `runtier policy apply` starts it again";
        Err(Error::Policy(reason.into()))
    }
}

pub fn has_gateway(container: &Container) -> Result<bool> {
    let gateway = container.policy_link().and_then(|link| link.gateway);
    Ok(gateway
        .map(ProcessId::open)
        .transpose()?
        .flatten()
        .is_some())
}

fn has_ended() -> Error {
    let reason =
        "the policy's gateway has stopped: delete every container in this network namespace";
    Error::Policy(reason.into())
}
