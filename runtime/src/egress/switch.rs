//! `policy apply`: putting a namespace under another policy.

use std::path::PathBuf;

use oci_spec::runtime::LinuxNamespaceType::Network;
use runtier_audit::Event;
use runtier_container::namespaces::Namespace;

use super::identity::Identity;
use super::owner::{has_gateway, settled_owner};
use super::policy_file::PolicyFile;
use super::policy_state::PolicyState;
use super::{gateway, trust};
use crate::host_rules;
use crate::model::{Config, Error, Result};
use crate::state::{Container, PolicyLink, networks};

/// Puts this container's network namespace under the policy with this name, also for its later
/// restarts. When it returns, no connection that the policy forbids passes on anything more.
pub fn apply_policy(container: &Container, name: &str, config: &Config) -> Result<()> {
    let Some(link) = container.policy_link() else {
        let reason = "the container was created without a policy, and so has no gateway";
        return Err(Error::Policy(reason.into()));
    };
    let mut owner = settled_owner(link)?;
    let _lock = owner.lock()?;
    let identity = Identity::of(owner.id(), owner.bundle_dir(), owner.spec());
    let before = PolicyState::of(&owner)?;
    let policy = PolicyFile::named(name, config)?;
    let replaces_default = config.policy.is_replaced_by(name, owner.tier())
        && !only_tightens(&policy, &before, config);
    let mut state = before.clone().under(&policy, replaces_default)?;
    state.issue_placeholders(&identity)?;

    // First, so that a container that is joining is either judged here or sees the mark. Only a
    // new secret needs that, so a state folder that takes no writes stops no other switch.
    let mut marked = before.clone();
    marked.is_in_doubt = true;
    let marking = marked.update(&owner);
    if !(state.secret_files.iter()).all(|file| before.secret_files.contains(file)) {
        marking?;
    }
    let members = match members_that_keep(link, &state.secret_files) {
        Ok(members) => members,
        Err(refusal) => return before.update(&owner).and(Err(refusal)),
    };
    match enforce(&mut owner, &policy, &mut state) {
        // We do not know what the gateway has done.
        Err(error @ Error::Container(_)) => return Err(error),
        Err(refusal) => return before.update(&owner).and(Err(refusal)),
        Ok(()) => state.is_in_doubt = false,
    }
    let unsaved = |error| {
        Error::Policy(format!(
            "the policy {name} is in force, but could not be saved; apply it again: {error}"
        ))
    };
    (identity.switch_to(name).and(state.update(&owner))).map_err(unsaved)?;
    (members.iter()).try_for_each(|member| trust::fill(member, &state.trust()))
}

/// A policy that allows nothing new is open to every tenant of the operator's.
fn only_tightens(policy: &PolicyFile, before: &PolicyState, config: &Config) -> bool {
    let in_force = PolicyFile::named(&before.carried.policy, config).ok();
    let unchanged = in_force.filter(|file| file.digest() == before.in_force().digest);
    (policy.rules).is_within(&unchanged.map(|file| file.rules).unwrap_or_default())
}

fn enforce(owner: &mut Container, policy: &PolicyFile, state: &mut PolicyState) -> Result<()> {
    match owner.process()? {
        Some(_) if has_gateway(owner)? => return gateway::switch(owner, policy, state),
        Some(process) => {
            let network = Namespace::of(process.pid(), Network)?;
            let starting = gateway::start(owner, state)?;
            owner.save()?;
            let channel = starting.launch(owner, &network, policy, state)?;
            gateway::take_answer(&channel, state)?;
        }
        // Nothing gets out until it is restarted.
        None => {}
    }
    owner.audit_if_possible(&Event::Policy(state.in_force()));
    Ok(())
}

/// The namespace's containers, unless one of them has mounted one of these secrets.
fn members_that_keep(link: &PolicyLink, secret_files: &[PathBuf]) -> Result<Vec<Container>> {
    let members = networks::members(link.network.unwrap_or_default());
    // One that cannot be read must not prevent a lockdown.
    if secret_files.is_empty() {
        return Ok(members.unwrap_or_default());
    }
    let members = members?;
    for member in &members {
        host_rules::keeps_secrets(member, secret_files)?;
    }
    Ok(members)
}
