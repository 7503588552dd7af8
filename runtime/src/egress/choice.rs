//! Which policy a new container comes under.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{LinuxNamespaceType::Network, Spec};
use runtier_container::spec::SpecExt;
use serde::Deserialize;

use super::{Carried, Guard, Ledger, Part, PolicyFile, registry};
use crate::pod::{Place, Role, tenant_of};
use crate::{Config, Container, Error, Result, Runtime, Tier, is_unprivileged};

pub const ANNOTATION: &str = "io.runtier.policy";

/// `[policy]` in the configuration.
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub dir: PathBuf,
    default: BTreeMap<Tier, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            dir: "/etc/runtier/policies".into(),
            default: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// A tier without one has that of the tier below, so that asking for a higher one gains nothing.
    fn default_for(&self, tier: Tier) -> Option<&str> {
        let (_, name) = self.default.range(..=tier).next_back()?;
        Some(name)
    }
}

impl Guard {
    /// Raises the tier if there is one. For a restore, `saved` has what the checkpoint carries, if anything.
    pub fn choose(
        spec: &Spec,
        place: &mut Place,
        saved: Option<Option<Carried>>,
        runtime: &Runtime,
        config: &Config,
    ) -> Result<Option<Self>> {
        let asked = spec.annotation(ANNOTATION);
        let path = spec.namespace(Network).and_then(|it| it.path().as_deref());
        let neighbour = match &place.role {
            Role::Member(membership) => Some(membership.sandbox().clone()),
            _ => registry::resident(runtime, path)?,
        };
        let guard = match neighbour.as_ref().filter(|it| it.tie().is_some()) {
            Some(neighbour) => Self::joining(neighbour, asked, place)?,
            None => {
                // A checkpoint's own comes first: `policy apply` may have locked it down since it was created.
                let carried = saved.as_ref().and_then(Option::as_ref);
                let name = carried.map(|it| it.policy.as_str()).or(asked);
                let Some(name) = name.or(config.policy.default_for(place.choice.tier)) else {
                    return Ok(None);
                };
                if is_unprivileged() {
                    return Err(Error::Policy(format!("the policy {name} needs root")));
                }
                if let Some(other) = neighbour.or_else(|| occupant(runtime, path?)) {
                    return Err(Error::Policy(format!(
                        "the policy {name} cannot be added to the network of {}, which has none",
                        other.id()
                    )));
                }
                let policy = PolicyFile::named(name, config)?;
                let carried = carried
                    .cloned()
                    .unwrap_or_else(|| Carried::new(saved.is_none()));
                let ledger = Ledger::new(name, asked, tenant_of(spec, config)?, carried);
                Self {
                    ledger: ledger.under(&policy)?,
                    part: Part::Owner(policy.into()),
                }
            }
        };
        let reason = format_args!("the policy {}", guard.ledger.carried.policy);
        place.choice = (place.choice.clone()).at_least(Some(Tier::Hardened), reason);
        Ok(Some(guard))
    }

    fn joining(neighbour: &Container, asked: Option<&str>, place: &Place) -> Result<Self> {
        let owner = neighbour.tie().map(|tie| tie.owner_beside(neighbour));
        let owner = owner.transpose()?.flatten();
        let tie = owner.as_ref().and_then(Container::tie);
        let Some((owner, tie)) = owner.as_ref().zip(tie.filter(|tie| tie.is_guarded())) else {
            return Err(Error::Policy(format!(
                "the network namespace has a policy whose gateway has stopped: delete {} first",
                neighbour.id()
            )));
        };
        let ledger = Ledger::of(owner)?;
        if let Some(other) = asked.filter(|name| !ledger.goes_by(name)) {
            return Err(Error::Policy(format!(
                "the container names the policy {other:?}, and its network, that of {}, has {}",
                owner.id(),
                ledger.carried.policy
            )));
        }
        if place.choice.tier == Tier::Vm && !matches!(place.role, Role::Member(_)) {
            return Err(Error::Policy(format!(
                "a guest cannot join the network of {}, which has a policy",
                owner.id()
            )));
        }
        let part = Part::Joiner(tie.clone());
        Ok(Self { ledger, part })
    }
}

/// A live container in that namespace. It was not held to a policy's terms, and could lift the denial.
fn occupant(runtime: &Runtime, network: &Path) -> Option<Container> {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let wanted = identity(network)?;
    let is_inside = |container: &Container| {
        let process = container.process().ok().flatten();
        let path = process.map(|process| format!("/proc/{}/ns/net", process.pid()));
        path.is_some_and(|path| identity(path.as_ref()) == Some(wanted))
    };
    runtime.list().ok()?.into_iter().find(is_inside)
}
