//! What a policy adds to the commands on a container that exists.

use std::path::PathBuf;

use oci_spec::runtime::LinuxNamespaceType::Network;
use runtier_container::Context;
use runtier_container::namespaces::Namespace;
use runtier_network::firewall::Firewall;

use super::{Carried, Ledger, PolicyFile, Tie, check_io, gateway, registry, trust};
use crate::{Config, Container, Error, ExecOptions, Result, hardened};

impl Container {
    /// Puts this container's network namespace under the policy with this name. When it returns,
    /// no connection that the policy forbids passes on anything more.
    pub fn apply_policy(&self, name: &str, config: &Config) -> Result<()> {
        let Some(tie) = self.tie() else {
            let reason = "the container was created without a policy, and so has no gateway";
            return Err(Error::Policy(reason.into()));
        };
        let mut owner = tie.live_owner()?;
        let _lock = owner.lock()?;
        let before = Ledger::of(&owner)?;
        let policy = PolicyFile::named(name, config)?;
        let mut ledger = before.clone().under(&policy)?;

        // First, so that a container that is joining is either judged here or sees the mark.
        let mut marked = before.clone();
        marked.is_in_doubt = true;
        marked.save(&owner)?;
        let call_off = |refusal| before.save(&owner).and(Err(refusal));
        let members = match members_that_keep(tie, &ledger.secret_files) {
            Ok(members) => members,
            Err(refusal) => return call_off(refusal),
        };
        match gateway::switch(&owner, &policy, &mut ledger) {
            // We do not know what the gateway has done.
            Err(error @ Error::Container(_)) => return Err(error),
            Err(refusal) => return call_off(refusal),
            Ok(()) => ledger.is_in_doubt = false,
        }
        ledger.save(&owner)?;
        let authority = ledger.carried.authority.as_ref();
        (members.iter()).try_for_each(|member| trust::fill(member, authority))
    }

    /// An engine builds an exec's environment from its own records, which lack our variables.
    pub(crate) fn extend_policy_to(&self, exec: &mut ExecOptions) -> Result<()> {
        let Some(tie) = self.tie() else { return Ok(()) };
        check_io(&exec.io)?;
        if let Some(owner) = tie.owner()? {
            Ledger::of(&owner)?.set_variables(&mut exec.process);
        }
        Ok(())
    }

    /// What a checkpoint keeps of the policy.
    pub(crate) fn carried_policy(&self) -> Result<Option<Carried>> {
        let ledger = self.tie().map(|_| Ledger::of(self)).transpose()?;
        if ledger.as_ref().is_some_and(|ledger| ledger.is_in_doubt) {
            let reason = "a `policy apply` was interrupted: repeat it before a checkpoint";
            return Err(Error::Policy(reason.into()));
        }
        Ok(ledger.map(|ledger| ledger.carried))
    }

    /// Its processes have gone. The last container to leave a namespace lifts the denial.
    pub(crate) fn leave_policy(&self) -> Result<()> {
        let Some(tie) = self.tie() else { return Ok(()) };
        tie.gateway.map_or(Ok(()), gateway::stop)?;
        let Some(cookie) = tie.network else {
            return Ok(());
        };
        registry::leave(self, cookie, || lift_denial(tie))
    }
}

/// The namespace's containers, unless one of them has mounted one of these secrets.
fn members_that_keep(tie: &Tie, secret_files: &[PathBuf]) -> Result<Vec<Container>> {
    let members = registry::members(tie.network.unwrap_or_default())?;
    for member in &members {
        hardened::keeps_secrets(member, secret_files)?;
    }
    Ok(members)
}

fn lift_denial(tie: &Tie) -> Result<()> {
    // A namespace that no path leads to has gone with its last process.
    let Some(path) = &tie.path else { return Ok(()) };
    let lifted = Namespace::visit_if_present(Network, path, || {
        let firewall = Firewall::open().action("open a netfilter socket")?;
        firewall.remove(tie.token).action("remove its table")
    });
    lifted.map_err(|error| {
        let path = path.display();
        Error::Policy(format!(
            "the network namespace {path} stays closed: {error}"
        ))
    })
}
