//! What a policy adds to the commands on a container that exists.

use std::path::Path;

use oci_spec::runtime::LinuxNamespaceType::Network;
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;
use runtier_container::{Context, Io};
use runtier_network::firewall::Firewall;

use super::owner::owner_of;
use super::policy_state::PolicyState;
use super::{gateway, trust};
use crate::model::{Error, ExecOptions, Result};
use crate::state::{Container, CutOff, SavedPolicy, networks};

/// The policy's name. Nothing while the owner is being created, or once it has been deleted.
pub fn policy_in_force(container: &Container) -> Result<Option<String>> {
    let Some(owner) = container.policy_link().map(owner_of).transpose()?.flatten() else {
        return Ok(CutOff::of(container)?.map(|it| it.policy));
    };
    match PolicyState::of(&owner) {
        Err(Error::NotFound) => Ok(None),
        other => Ok(Some(other?.carried.policy)),
    }
}

/// An engine builds an exec's environment from its own records, which lack our variables.
pub fn extend_to_exec(container: &Container, exec: &mut ExecOptions) -> Result<()> {
    let Some(link) = container.policy_link() else {
        return Ok(());
    };
    check_io(&exec.io)?;
    if let Some(owner) = owner_of(link)? {
        let state = PolicyState::of(&owner)?;
        state.set_placeholders(&mut exec.process);
        trust::extend_to(&mut exec.process, container, &state.trust())?;
    }
    Ok(())
}

/// What a checkpoint keeps of the policy.
pub fn saved_policy(container: &Container) -> Result<Option<SavedPolicy>> {
    if let Some(CutOff { policy, .. }) = CutOff::of(container)? {
        return Ok(Some(SavedPolicy {
            first_policy: policy.clone(),
            policy,
            ..SavedPolicy::new(false)
        }));
    }
    let state = container
        .policy_link()
        .map(|_| PolicyState::of(container))
        .transpose()?;
    if state.as_ref().is_some_and(|state| state.is_in_doubt) {
        let reason = "a `policy apply` was interrupted: repeat it before a checkpoint";
        return Err(Error::Policy(reason.into()));
    }
    Ok(state.map(|state| state.carried))
}

/// Its processes have gone. The last container to leave a namespace lifts the denial.
pub fn leave(container: &Container) -> Result<()> {
    let Some(link) = container.policy_link() else {
        let Some(CutOff { network, .. }) = CutOff::of(container)? else {
            return Ok(());
        };
        let path = (container.spec().namespace(Network)).and_then(|it| it.path().as_deref());
        return networks::leave(container, network, || lift_denial(path, network));
    };
    if let Err(error) = trust::write_back(container) {
        log::warn!("{error}");
    }
    link.gateway.map_or(Ok(()), gateway::stop)?;
    let Some(cookie) = link.network else {
        return Ok(());
    };
    networks::leave(container, cookie, || {
        lift_denial(link.path.as_deref(), link.token)
    })
}

fn lift_denial(path: Option<&Path>, token: u64) -> Result<()> {
    // A namespace that no path leads to has gone with its last process.
    let Some(path) = path else {
        return Ok(());
    };
    let lifted = Namespace::visit_if_present(Network, path, || {
        let firewall = Firewall::open().action("open a netfilter socket")?;
        firewall.remove(token).action("remove its table")
    });
    lifted.map_err(|error| {
        let path = path.display();
        Error::Policy(format!(
            "the network namespace {path} stays closed: {error}"
        ))
    })
}

/// A socket stays in the namespace that it was made in.
pub fn check_io(io: &Io) -> Result<()> {
    match io.preserved {
        0 => Ok(()),
        _ => Err(Error::Policy(
            "a policy does not allow the host's descriptors (--preserve-fds or LISTEN_FDS)".into(),
        )),
    }
}
