//! What a policy adds to the commands on a container that exists.

use oci_spec::runtime::LinuxNamespaceType::Network;
use runtier_container::Context;
use runtier_container::namespaces::Namespace;
use runtier_network::firewall::Firewall;

use super::{Carried, Ledger, Tie, check_io, gateway, registry, trust};
use crate::{Container, Error, ExecOptions, Result};

impl Container {
    /// Its name. Nothing while the owner is being created, or once it has been deleted.
    pub(crate) fn policy_in_force(&self) -> Result<Option<String>> {
        let Some(owner) = self.tie().map(Tie::owner).transpose()?.flatten() else {
            return Ok(None);
        };
        match Ledger::of(&owner) {
            Err(Error::NotFound) => Ok(None),
            other => Ok(Some(other?.carried.policy)),
        }
    }

    /// An engine builds an exec's environment from its own records, which lack our variables.
    pub(crate) fn extend_policy_to(&self, exec: &mut ExecOptions) -> Result<()> {
        let Some(tie) = self.tie() else { return Ok(()) };
        check_io(&exec.io)?;
        if let Some(owner) = tie.owner()? {
            let ledger = Ledger::of(&owner)?;
            ledger.set_placeholders(&mut exec.process);
            trust::extend_to(&mut exec.process, self, &ledger.trust())?;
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
        if let Err(error) = trust::write_back(self) {
            log::warn!("{error}");
        }
        tie.gateway.map_or(Ok(()), gateway::stop)?;
        let Some(cookie) = tie.network else {
            return Ok(());
        };
        registry::leave(self, cookie, || lift_denial(tie))
    }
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
