//! Changing the policy of a live namespace: for another, for its new file, or by one more rule.

use std::path::PathBuf;

use oci_spec::runtime::LinuxNamespaceType::Network;
use runtier_audit::Event;
use runtier_container::namespaces::Namespace;

use super::cut_off::cut_off;
use super::identity::Identity;
use super::owner::{has_gateway, settled_owner};
use super::policy_file::PolicyFile;
use super::policy_state::PolicyState;
use super::{gateway, grants, trust};
use crate::host_rules;
use crate::model::{Config, Error, Result};
use crate::state::{Container, Lock, PolicyLink, networks};

/// Puts this container's network namespace under the policy with this name, also for its later
/// restarts. When it returns, no connection that the policy forbids passes on anything more.
pub fn apply_policy(container: &Container, name: &str, config: &Config) -> Result<()> {
    if container.policy_link().is_none() {
        return cut_off(container, &PolicyFile::named(name, config)?);
    }
    let (mut owner, _lock) = locked_owner(container)?;
    let (before, policy) = (PolicyState::of(&owner)?, PolicyFile::named(name, config)?);
    let replaces_default = config.policy.is_replaced_by(name, owner.tier())
        && !only_tightens(&policy, &before, config);
    let remember =
        |owner: &Container| grants::save(owner, &[]).and(identity_of(owner).switch_to(name));
    switch(&mut owner, &policy, replaces_default, remember)
}

/// Reads the policy of this container's network and its secrets again, if the container owns it and
/// `name` is not another's. Returns its name.
pub fn reload_policy(
    container: &Container,
    name: Option<&str>,
    config: &Config,
) -> Result<Option<String>> {
    let is_owner = container
        .policy_link()
        .is_some_and(|it| it.gateway.is_some());
    if !is_owner || container.process()?.is_none() {
        return Ok(None);
    }
    // A `create` that is under way may have read the old file, so this waits for it.
    let mut owner = container.clone();
    let _lock = owner.lock()?;
    let own = PolicyState::of(&owner)?.carried.policy;
    if name.is_some_and(|it| it != own) {
        return Ok(None);
    }
    let policy = grants::added_to(&PolicyFile::named(&own, config)?, &grants::of(&owner)?)?;
    let replaces_default = config.policy.is_replaced_by(&own, owner.tier())
        && identity_of(&owner).switched_to()?.is_none();
    switch(&mut owner, &policy, replaces_default, |_| Ok(())).map(|()| Some(own))
}

/// Adds a rule to the policy of this container's network, until a switch or a restart.
pub fn allow_destination(container: &Container, target: &str, config: &Config) -> Result<()> {
    let (mut owner, _lock) = locked_owner(container)?;
    let (in_force, mut granted) = (PolicyState::of(&owner)?.in_force(), grants::of(&owner)?);
    let file = PolicyFile::named(&in_force.policy, config)?;
    if grants::added_to(&file, &granted)?.digest() != in_force.digest {
        return Err(Error::Policy(format!(
            "the policy {} has changed since this sandbox got it: run `runtier policy reload` first",
            in_force.policy
        )));
    }
    file.rules.check_grant(target).map_err(Error::Policy)?;
    granted.retain(|it| it != target);
    granted.push(target.into());
    let policy = grants::added_to(&file, &granted)?;
    owner.audit(&Event::Grant {
        target: target.into(),
    })?;
    switch(&mut owner, &policy, false, |owner| {
        grants::save(owner, &granted)
    })
}

fn locked_owner(container: &Container) -> Result<(Container, Lock)> {
    let Some(link) = container.policy_link() else {
        let reason = "the container was created without a policy, and so has no gateway";
        return Err(Error::Policy(reason.into()));
    };
    let mut owner = settled_owner(link)?;
    owner.lock().map(|lock| (owner, lock))
}

fn identity_of(owner: &Container) -> Identity {
    Identity::of(owner.id(), owner.bundle_dir(), owner.spec())
}

/// `remember` stores whatever else goes with it, once it is in force.
fn switch(
    owner: &mut Container,
    policy: &PolicyFile,
    replaces_default: bool,
    remember: impl FnOnce(&Container) -> Result<()>,
) -> Result<()> {
    let (name, before) = (&policy.name, PolicyState::of(owner)?);
    let link = owner.policy_link().expect("it is an owner");
    let mut state = before.clone().under(policy, replaces_default)?;
    state.issue_placeholders(&identity_of(owner))?;

    // First, so that a container that is joining is either judged here or sees the mark. Only a
    // new secret needs that, so a state folder that takes no writes stops no other switch.
    let mut marked = before.clone();
    marked.is_in_doubt = true;
    let marking = marked.update(owner);
    if !(state.secret_files.iter()).all(|file| before.secret_files.contains(file)) {
        marking?;
    }
    let members = match members_that_keep(link, &state.secret_files) {
        Ok(members) => members,
        Err(refusal) => return before.update(owner).and(Err(refusal)),
    };
    match enforce(owner, policy, &mut state) {
        // We do not know what the gateway has done.
        Err(error @ Error::Container(_)) => return Err(error),
        Err(refusal) => return before.update(owner).and(Err(refusal)),
        Ok(()) => state.is_in_doubt = false,
    }
    let unsaved = |error| {
        Error::Policy(format!(
            "the policy {name} is in force, but could not be saved; apply it again: {error}"
        ))
    };
    (remember(owner).and(state.update(owner))).map_err(unsaved)?;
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
