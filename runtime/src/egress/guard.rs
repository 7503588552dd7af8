//! Bringing a new container under its policy, step by step through `create`.

use std::cell::RefCell;
use std::path::Path;

use oci_spec::runtime::{LinuxNamespaceType::Network, Spec};
use runtier_audit::PolicyInForce;
use runtier_container::channel::Channel;
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;
use rustix::process::Pid;

use super::{Identity, Ledger, PolicyFile, Tie, gateway, identity, registry, trust};
use crate::{Config, Container, Error, Result};

/// The policy that a new container comes under.
#[derive(Debug)]
pub(crate) struct Guard {
    pub(super) ledger: Ledger,
    part: Part,
    covers: Vec<trust::Cover>,
    /// A gateway that has yet to say whether it can use the secrets.
    awaited: RefCell<Option<Channel>>,
}

#[derive(Debug)]
pub(super) enum Part {
    Owner(Box<PolicyFile>),
    Joiner(Tie),
}

impl Guard {
    pub(super) fn new(ledger: Ledger, part: Part) -> Self {
        let awaited = RefCell::default();
        Self {
            ledger,
            part,
            covers: Vec::new(),
            awaited,
        }
    }

    /// A guest that is restored has the covers that it was saved with.
    pub(super) fn plan_covers(&mut self, spec: &Spec, is_restored: bool) {
        self.covers = if is_restored {
            self.ledger.carried.covers.clone()
        } else {
            trust::plan(spec, &self.ledger.trust())
        };
        if let Part::Owner(_) = self.part {
            self.ledger.carried.covers.clone_from(&self.covers);
        }
    }

    pub fn tighten(&self, config: &Config) -> Config {
        let mut config = config.clone();
        (config.hardened).keep_within_policy(self.ledger.secret_files.clone());
        config
    }

    /// A joiner has the owner's already.
    pub fn issue_placeholders(&mut self, identity: &Identity) -> Result<()> {
        // Now, since the disk may be full by the time of a switch.
        let _ = identity::make_dir();
        self.ledger.issue_placeholders(identity)
    }

    pub fn in_force(&self) -> PolicyInForce {
        self.ledger.in_force()
    }

    /// The owner, if it is another container.
    pub fn joins(&self) -> Option<&str> {
        match &self.part {
            Part::Owner(_) => None,
            Part::Joiner(tie) => tie.owner.file_name()?.to_str(),
        }
    }

    pub fn tie(&self, dir: &Path, spec: &Spec) -> Tie {
        match &self.part {
            Part::Owner(_) => Tie {
                owner: dir.to_owned(),
                token: u64::from_ne_bytes(runtier_container::sys::random()),
                network: None,
                path: spec.namespace(Network).and_then(|it| it.path().clone()),
                gateway: None,
            },
            Part::Joiner(tie) => Tie {
                gateway: None,
                ..tie.clone()
            },
        }
    }

    /// Adds the placeholders and the certificates to the spec of the container with this folder.
    pub fn amend(&self, spec: &mut Spec, dir: &Path) {
        if self.ledger.carried.has_trust_file {
            trust::amend(spec, dir, &self.covers, &self.ledger.trust());
        }
        (spec.process_mut().iter_mut()).for_each(|process| self.ledger.set_placeholders(process));
    }

    /// Makes what the amended spec needs. The container has been recorded.
    pub fn prepare(&self, container: &Container) -> Result<()> {
        trust::prepare(container, &self.covers)?;
        if !self.ledger.trust().awaits_authority() {
            trust::fill(container, &self.ledger.trust())?;
        }
        if let Part::Joiner(tie) = &self.part {
            registry::enter(container, tie.network.unwrap_or_default())?;
            // Until now, deleting the owner would have lifted the denial.
            tie.live_owner()?;
        }
        Ok(())
    }

    /// Puts the denial in the namespace of `pid`, and starts the gateway. Nothing of the workload has run.
    pub fn seal(&self, container: &mut Container, pid: Pid) -> Result<()> {
        let network = Namespace::of(pid, Network)?;
        let cookie = registry::cookie_of(&network)?;
        let cookie = cookie.ok_or(Error::Policy("a policy needs Linux 5.14".into()))?;
        let policy = match &self.part {
            Part::Owner(policy) => policy,
            Part::Joiner(tie) if tie.network == Some(cookie) => return Ok(()),
            Part::Joiner(_) => return Err(Error::Policy("its network namespace changed".into())),
        };
        container.change_tie(|tie| tie.network = Some(cookie))?;
        registry::enter(container, cookie)?;
        let channel = gateway::launch(container, &network, policy, &self.ledger)?;
        // Otherwise there is nothing to wait for: connections queue at its sockets until it is up.
        (self.awaited).replace((!policy.rules.secrets.is_empty()).then_some(channel));
        Ok(())
    }

    /// The container has been built, while the gateway got ready.
    pub fn settle(&self, container: &Container) -> Result<()> {
        let mut ledger = self.ledger.clone();
        if let Some(channel) = self.awaited.take() {
            if self.ledger.trust().awaits_authority() {
                // The larger part of `fill` need not wait for the gateway's key.
                trust::copy_bundle(container)?;
            }
            gateway::take_answer(&channel, &mut ledger)?;
        }
        if self.ledger.trust().awaits_authority() {
            trust::fill(container, &ledger.trust())?;
        }
        match &self.part {
            Part::Owner(_) => ledger.save(container),
            Part::Joiner(tie) => self.check_unchanged(tie),
        }
    }

    /// A `policy apply` cannot judge the mounts of a container that has yet to make them.
    fn check_unchanged(&self, tie: &Tie) -> Result<()> {
        let now = Ledger::of(&tie.live_owner()?)?;
        let problem = if now.is_in_doubt {
            "a `policy apply` is under way, or was interrupted and must be repeated"
        } else if now.in_force() != self.in_force() || now.carried != self.ledger.carried {
            "the policy of its network changed while the container was being created"
        } else {
            return Ok(());
        };
        Err(Error::Policy(problem.into()))
    }
}
