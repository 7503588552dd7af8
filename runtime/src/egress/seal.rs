//! Closing a new container's network, between the fork of its process and anything that it runs.

use oci_spec::runtime::LinuxNamespaceType::Network;
use runtier_container::channel::Channel;
use runtier_container::namespaces::Namespace;
use rustix::process::Pid;

use super::enforcement::{Enforcement, Part};
use super::gateway::{self, Starting};
use super::owner::live_owner;
use super::policy_file::PolicyFile;
use super::policy_state::PolicyState;
use super::trust;
use crate::model::{Error, Result};
use crate::state::{Container, PolicyLink, networks};

/// The container's record names all that [`Self::seal`] will make, and has to be saved first.
pub struct Unsealed<'a> {
    enforcement: Option<&'a Enforcement>,
    owned: Option<OwnedNetwork<'a>>,
}

struct OwnedNetwork<'a> {
    policy: &'a PolicyFile,
    namespace: Namespace,
    cookie: u64,
    gateway: Starting,
}

/// The proof that the network is under its policy, if it has one. Only this releases a workload.
pub struct Sealed<'a> {
    enforcement: Option<&'a Enforcement>,
    /// A gateway that has yet to say whether it can use the secrets.
    awaited: Option<Channel>,
}

impl<'a> Unsealed<'a> {
    /// `pid` is in the container's network namespace.
    pub fn of(
        enforcement: Option<&'a Enforcement>,
        container: &mut Container,
        pid: Pid,
    ) -> Result<Self> {
        let mut owned = None;
        if let Some(enforcement) = enforcement {
            let namespace = Namespace::of(pid, Network)?;
            let cookie = networks::require_cookie(&namespace)?;
            match &enforcement.part {
                Part::Joiner(link) if link.network == Some(cookie) => {}
                Part::Joiner(_) => {
                    return Err(Error::Policy("its network namespace changed".into()));
                }
                Part::Owner(policy) => {
                    (container.record.policy.iter_mut())
                        .for_each(|link| link.network = Some(cookie));
                    owned = Some(OwnedNetwork {
                        gateway: gateway::start(container, &enforcement.state)?,
                        policy,
                        namespace,
                        cookie,
                    });
                }
            }
        }
        Ok(Self { enforcement, owned })
    }

    /// For an owner, it puts the denial in the namespace and instructs the gateway.
    pub fn seal(self, container: &Container) -> Result<Sealed<'a>> {
        let Self { enforcement, owned } = self;
        let mut awaited = None;
        if let Some((owned, Enforcement { state, .. })) = owned.zip(enforcement) {
            networks::enter(container, owned.cookie)?;
            let channel =
                (owned.gateway).launch(container, &owned.namespace, owned.policy, state)?;
            // Otherwise there is nothing to wait for: connections queue at its sockets until it is up.
            awaited =
                (owned.policy.rules.inspects() || owned.policy.proxy.is_some()).then_some(channel);
        }
        if let Some(Enforcement {
            part: Part::Joiner(link),
            state,
            ..
        }) = enforcement
            && state.records_processes
            && !container.tier().has_own_kernel()
        {
            gateway::watch_joiner(&live_owner(link)?, container)?;
        }
        Ok(Sealed {
            enforcement,
            awaited,
        })
    }
}

impl Sealed<'_> {
    /// The container has been built, while the gateway got ready.
    pub fn settle(self, container: &Container) -> Result<()> {
        let Some(enforcement) = self.enforcement else {
            return Ok(());
        };
        let mut state = enforcement.state.clone();
        let awaits_authority = state.trust().awaits_authority();
        if let Some(channel) = self.awaited {
            if awaits_authority {
                // The larger part of `fill` need not wait for the gateway's key.
                trust::copy_bundle(container)?;
            }
            gateway::take_answer(&channel, &mut state)?;
        }
        if awaits_authority {
            trust::fill(container, &state.trust())?;
        }
        match &enforcement.part {
            Part::Owner(_) => state.save(container),
            Part::Joiner(link) => check_unchanged(&enforcement.state, link),
        }
    }
}

/// A `policy apply` cannot judge the mounts of a container that has yet to make them.
fn check_unchanged(before: &PolicyState, link: &PolicyLink) -> Result<()> {
    let now = PolicyState::of(&live_owner(link)?)?;
    let problem = if now.is_in_doubt {
        "a `policy apply` is under way, or was interrupted and must be repeated"
    } else if now.in_force() != before.in_force() || now.carried != before.carried {
        "the policy of its network changed while the container was being created"
    } else {
        return Ok(());
    };
    Err(Error::Policy(problem.into()))
}
