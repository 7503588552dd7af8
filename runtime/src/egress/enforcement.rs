//! Bringing a new container under its policy, step by step through `create`.

use std::path::Path;

use oci_spec::runtime::LinuxNamespaceType::Network;
use oci_spec::runtime::Spec;
use runtier_audit::PolicyInForce;
use runtier_container::spec::SpecExt;

use super::identity::{self, Identity};
use super::owner::live_owner;
use super::policy_file::PolicyFile;
use super::policy_state::PolicyState;
use super::trust;
use crate::model::{Config, Result};
use crate::state::{Container, Cover, PolicyLink, networks};

/// The policy that a new container comes under.
#[derive(Debug)]
pub struct Enforcement {
    pub state: PolicyState,
    pub(super) part: Part,
    identity: Identity,
    covers: Vec<Cover>,
}

#[derive(Debug)]
pub enum Part {
    Owner(Box<PolicyFile>),
    Joiner(PolicyLink),
}

impl Enforcement {
    pub fn new(state: PolicyState, part: Part, identity: Identity) -> Self {
        Self {
            state,
            part,
            identity,
            covers: Vec::new(),
        }
    }

    /// A guest that is restored has the covers that it was saved with.
    pub fn plan_covers(&mut self, spec: &Spec, is_restored: bool) {
        self.covers = if is_restored {
            self.state.carried.covers.clone()
        } else {
            trust::plan(spec, &self.state.trust())
        };
        if let Part::Owner(_) = self.part {
            self.state.carried.covers.clone_from(&self.covers);
        }
    }

    pub fn tighten(&self, config: &Config) -> Config {
        let mut config = config.clone();
        (config.hardened).keep_within_policy(self.state.secret_files.clone());
        config
    }

    /// A joiner has the owner's already.
    pub fn issue_placeholders(&mut self) -> Result<()> {
        // Now, since the disk may be full by the time of a switch.
        let _ = identity::make_dir();
        self.state.issue_placeholders(&self.identity)
    }

    pub fn in_force(&self) -> PolicyInForce {
        self.state.in_force()
    }

    /// The owner, if it is another container.
    pub fn joins(&self) -> Option<&str> {
        match &self.part {
            Part::Owner(_) => None,
            Part::Joiner(link) => link.owner.file_name()?.to_str(),
        }
    }

    pub fn link(&self, dir: &Path, spec: &Spec) -> PolicyLink {
        match &self.part {
            Part::Owner(_) => PolicyLink {
                owner: dir.to_owned(),
                token: u64::from_ne_bytes(runtier_container::sys::random()),
                network: None,
                path: spec.namespace(Network).and_then(|it| it.path().clone()),
                gateway: None,
            },
            Part::Joiner(link) => PolicyLink {
                gateway: None,
                ..link.clone()
            },
        }
    }

    /// Adds the placeholders and the certificates to the spec of the container with this folder.
    pub fn amend(&self, spec: &mut Spec, dir: &Path) {
        if self.state.carried.has_trust_file {
            trust::amend(spec, dir, &self.covers, &self.state.trust());
        }
        (spec.process_mut().iter_mut()).for_each(|process| self.state.set_placeholders(process));
    }

    /// Makes what the amended spec needs. The container has been recorded.
    pub fn prepare(&self, container: &Container) -> Result<()> {
        trust::prepare(container, &self.covers)?;
        if !self.state.trust().awaits_authority() {
            trust::fill(container, &self.state.trust())?;
        }
        if let Part::Joiner(link) = &self.part {
            networks::enter(container, link.network.unwrap_or_default())?;
            // Until now, deleting the owner would have lifted the denial.
            live_owner(link)?;
        }
        Ok(())
    }
}
