//! Policies: what may leave a sandbox, and the secrets that it may use without having them.
//!
//! A policy belongs to a network namespace. The container that brings it is the namespace's
//! *owner*: its folder has the [`ledger`], and the gateway ends with it. Any other joins.

mod choice;
mod gateway;
mod ledger;
mod library;
mod registry;
mod trust;

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{LinuxNamespaceType::Network, Spec};
use runtier_audit::PolicyInForce;
use runtier_container::channel::Channel;
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;
use runtier_container::{Context, ProcessId};
use runtier_gateway::orders::ranges_of;
use runtier_network::firewall::{Doors, Firewall, Refusals};
use rustix::process::Pid;
use serde::{Deserialize, Serialize};

pub(crate) use choice::{ANNOTATION, Settings};
pub(crate) use ledger::Carried;
pub use library::PolicyFile;
pub(crate) use registry::DIR as REGISTRY_DIR;

use crate::{Config, Container, Error, ExecOptions, Io, Result, Status, hardened};
use gateway::Fittings;
use ledger::Ledger;

/// The policy that a new container comes under.
#[derive(Debug)]
pub(crate) struct Guard {
    ledger: Ledger,
    part: Part,
    /// A gateway that has yet to say whether it can use the secrets.
    awaited: RefCell<Option<Channel>>,
}

#[derive(Debug)]
enum Part {
    Owner(Box<PolicyFile>),
    Joiner(Tie),
}

/// What a container's record says of its namespace's policy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Tie {
    /// The owner's folder.
    owner: PathBuf,
    /// Tells the owner's denial from any other, and the owner from a later one with its ID.
    token: u64,
    /// The namespace's cookie, once it is known.
    network: Option<u64>,
    /// Where the owner found the namespace, if it did not make it.
    path: Option<PathBuf>,
    /// Only in the owner's record.
    gateway: Option<ProcessId>,
}

impl Guard {
    fn new(ledger: Ledger, part: Part) -> Self {
        let awaited = RefCell::default();
        Self {
            ledger,
            part,
            awaited,
        }
    }

    /// The configuration to judge the container by.
    pub fn tighten(&self, config: &Config) -> Config {
        let mut config = config.clone();
        (config.hardened).keep_within_policy(self.ledger.secret_files.clone());
        config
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
            trust::mount(spec, dir);
        }
        (spec.process_mut().iter_mut()).for_each(|process| self.ledger.set_variables(process));
    }

    /// Makes what the amended spec needs. The container has been recorded.
    pub fn prepare(&self, container: &Container) -> Result<()> {
        trust::write(container, self.ledger.carried.authority.as_ref())?;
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
        let token = container
            .change_tie(|tie| tie.network = Some(cookie))?
            .token;
        registry::enter(container, cookie)?;
        // It gets going while we build the denial.
        let starting = gateway::start()?;
        let has_guest = container.tier() == crate::Tier::Vm;
        let fittings = network.visit(|| {
            let (doors, listeners) = Doors::open(has_guest).action("open the gateway's sockets")?;
            let refusals = Refusals::subscribe().action("listen to netfilter's log")?;
            let firewall = Firewall::open().action("open a netfilter socket")?;
            (firewall.install(token, &doors, has_guest, ranges_of(&policy.rules)))
                .action("add the nftables table \"runtier\" to the network namespace")?;
            Ok(Fittings {
                doors,
                listeners,
                refusals,
                firewall,
            })
        })?;
        let id = starting.id()?;
        container.change_tie(|tie| tie.gateway = Some(id))?;
        let channel = starting.begin(container, &network, fittings, policy, &self.ledger)?;
        // Otherwise there is nothing to wait for: connections queue at its sockets until it is up.
        (self.awaited).replace((!policy.rules.secrets.is_empty()).then_some(channel));
        Ok(())
    }

    /// The container has been built, while the gateway got ready.
    pub fn settle(&self, container: &Container) -> Result<()> {
        let mut ledger = self.ledger.clone();
        if let Some(channel) = self.awaited.take() {
            gateway::take_answer(&channel, &mut ledger)?;
            trust::write(container, ledger.carried.authority.as_ref())?;
        }
        match self.part {
            Part::Owner(_) => ledger.save(container),
            Part::Joiner(_) => Ok(()),
        }
    }
}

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
        let mut before = Ledger::of(&owner)?;
        let policy = PolicyFile::named(name, config)?;
        let mut ledger = before.clone().under(&policy)?;
        let members = registry::members(tie.network.unwrap_or_default());
        for member in &members {
            hardened::keeps_secrets(member, &ledger.secret_files)?;
        }

        let was_in_doubt = std::mem::replace(&mut before.is_in_doubt, true);
        before.save(&owner)?;
        match gateway::switch(&owner, &policy, &mut ledger) {
            // We do not know what the gateway has done.
            Err(error @ Error::Container(_)) => return Err(error),
            Err(refusal) => {
                before.is_in_doubt = was_in_doubt;
                return before.save(&owner).and(Err(refusal));
            }
            Ok(()) => ledger.is_in_doubt = false,
        }
        ledger.save(&owner)?;
        let mut lacking = members.iter().filter(|member| trust::is_empty(member));
        lacking.try_for_each(|member| trust::write(member, ledger.carried.authority.as_ref()))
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
        registry::leave(self, cookie, || {
            // One that no path leads to has gone with its last process.
            let Some(Ok(network)) = tie.path.as_ref().map(|path| Namespace::open(Network, path))
            else {
                return Ok(());
            };
            match network.visit(|| Firewall::open().action("open a netfilter socket")) {
                Ok(firewall) => Ok(firewall.remove(tie.token).action("lift the denial")?),
                Err(_) => Ok(()),
            }
        })
    }
}

impl Tie {
    fn owner(&self) -> Result<Option<Container>> {
        match Container::in_dir(&self.owner) {
            Ok(owner) if owner.tie().is_some_and(|tie| tie.token == self.token) => Ok(Some(owner)),
            Ok(_) | Err(Error::NotFound) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// With its gateway running.
    fn live_owner(&self) -> Result<Container> {
        let owner = self.owner()?;
        let gateway = owner.as_ref().and_then(|owner| owner.tie()?.gateway);
        match (owner, gateway.map(ProcessId::open).transpose()?.flatten()) {
            (Some(owner), Some(_)) if owner.status()? == Status::Creating => {
                Err(Error::Policy(format!("{} is still being created", owner.id())))
            }
            (Some(owner), Some(_)) => Ok(owner),
            _ => Err(Error::Policy(
                "the policy's gateway has stopped: delete every container in this network namespace".into(),
            )),
        }
    }
}

/// A socket stays in the namespace that it was made in.
pub(crate) fn check_io(io: &Io) -> Result<()> {
    match io.preserved {
        0 => Ok(()),
        _ => Err(Error::Policy(
            "a policy does not allow the host's descriptors (--preserve-fds or LISTEN_FDS)".into(),
        )),
    }
}
