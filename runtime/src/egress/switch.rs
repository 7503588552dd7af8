//! `policy apply`: putting a namespace under another policy.

use std::path::PathBuf;

use oci_spec::runtime::LinuxNamespaceType::Network;
use runtier_audit::Event;
use runtier_container::namespaces::Namespace;

use super::{Identity, Ledger, PolicyFile, Tie, gateway, registry, trust};
use crate::{Config, Container, Error, Result, hardened};

impl Container {
    /// Puts this container's network namespace under the policy with this name, also for its later
    /// restarts. When it returns, no connection that the policy forbids passes on anything more.
    pub fn apply_policy(&self, name: &str, config: &Config) -> Result<()> {
        let Some(tie) = self.tie() else {
            let reason = "the container was created without a policy, and so has no gateway";
            return Err(Error::Policy(reason.into()));
        };
        let mut owner = tie.settled_owner()?;
        let _lock = owner.lock()?;
        let identity = Identity::of(owner.id(), owner.bundle_dir(), owner.spec());
        let before = Ledger::of(&owner)?;
        let policy = PolicyFile::named(name, config)?;
        let replaces_default = config.policy.is_replaced_by(name, owner.tier())
            && !only_tightens(&policy, &before, config);
        let mut ledger = before.clone().under(&policy, replaces_default)?;
        ledger.issue_placeholders(&identity)?;

        // First, so that a container that is joining is either judged here or sees the mark. Only a
        // new secret needs that, so a state folder that takes no writes stops no other switch.
        let mut marked = before.clone();
        marked.is_in_doubt = true;
        let marking = marked.update(&owner);
        if !(ledger.secret_files.iter()).all(|file| before.secret_files.contains(file)) {
            marking?;
        }
        let members = match members_that_keep(tie, &ledger.secret_files) {
            Ok(members) => members,
            Err(refusal) => return before.update(&owner).and(Err(refusal)),
        };
        match enforce(&mut owner, &policy, &mut ledger) {
            // We do not know what the gateway has done.
            Err(error @ Error::Container(_)) => return Err(error),
            Err(refusal) => return before.update(&owner).and(Err(refusal)),
            Ok(()) => ledger.is_in_doubt = false,
        }
        let unsaved = |error| {
            Error::Policy(format!(
                "the policy {name} is in force, but could not be saved; apply it again: {error}"
            ))
        };
        (identity.switch_to(name).and(ledger.update(&owner))).map_err(unsaved)?;
        (members.iter()).try_for_each(|member| trust::fill(member, &ledger.trust()))
    }
}

/// A policy that allows nothing new is open to every tenant of the operator's.
fn only_tightens(policy: &PolicyFile, before: &Ledger, config: &Config) -> bool {
    let in_force = PolicyFile::named(&before.carried.policy, config).ok();
    let unchanged = in_force.filter(|file| file.digest() == before.in_force().digest);
    (policy.rules).is_within(&unchanged.map(|file| file.rules).unwrap_or_default())
}

fn enforce(owner: &mut Container, policy: &PolicyFile, ledger: &mut Ledger) -> Result<()> {
    match owner.process()? {
        Some(_) if owner.has_gateway()? => return gateway::switch(owner, policy, ledger),
        Some(process) => {
            let network = Namespace::of(process.pid(), Network)?;
            let channel = gateway::launch(owner, &network, policy, ledger)?;
            gateway::take_answer(&channel, ledger)?;
        }
        // Nothing gets out until it is restarted.
        None => {}
    }
    owner.audit_if_possible(&Event::Policy(ledger.in_force()));
    Ok(())
}

/// The namespace's containers, unless one of them has mounted one of these secrets.
fn members_that_keep(tie: &Tie, secret_files: &[PathBuf]) -> Result<Vec<Container>> {
    let members = registry::members(tie.network.unwrap_or_default());
    // One that cannot be read must not prevent a lockdown.
    if secret_files.is_empty() {
        return Ok(members.unwrap_or_default());
    }
    let members = members?;
    for member in &members {
        hardened::keeps_secrets(member, secret_files)?;
    }
    Ok(members)
}
