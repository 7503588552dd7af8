//! Which policy a new container comes under.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use oci_spec::runtime::{LinuxNamespaceType::Network, Spec};
use runtier_container::Context;
use runtier_container::spec::SpecExt;
use serde::Deserialize;

use super::guard::Part;
use super::{ANNOTATION, Carried, Guard, Identity, Ledger, PolicyFile, Tie, registry};
use crate::pod::{Place, Role, tenant_of};
use crate::{Config, Container, Error, Result, Runtime, Tier, is_unprivileged};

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
    pub fn default_for(&self, tier: Tier) -> Option<&str> {
        let (_, name) = self.default.range(..=tier).next_back()?;
        Some(name)
    }

    /// Whether the policy with this name takes the place of a default, in the tier that it leads to.
    pub(super) fn is_replaced_by(&self, name: &str, tier: Tier) -> bool {
        let default = self.default_for(tier.max(Tier::Hardened));
        default.is_some_and(|default| default != name)
    }
}

impl Guard {
    /// Raises the tier if there is one. For a restore, `saved` has what the checkpoint carries, if anything.
    pub fn choose(
        spec: &Spec,
        identity: &Identity,
        place: &mut Place,
        saved: Option<Option<Carried>>,
        runtime: &Runtime,
        config: &Config,
    ) -> Result<Option<Self>> {
        let asked = spec.annotation(ANNOTATION);
        let path = spec.namespace(Network).and_then(|it| it.path().as_deref());
        let neighbour = match &place.role {
            Role::Member(membership) => Some(membership.sandbox().clone()),
            _ => registry::resident(path)?,
        };
        let mut guard = match neighbour.as_ref().and_then(Container::tie) {
            Some(tie) => Self::joining(tie, asked, place)?,
            None => {
                // `policy apply` may have locked the guest down since its bundle was written.
                let carried = saved.as_ref().and_then(Option::as_ref);
                let kept = carried.filter(|it| asked.is_none_or(|name| it.goes_by(name)));
                let (switched, tier) = (identity.switched_to()?, place.choice.tier);
                let default = config.policy.default_for(tier);
                let wished = kept.map(|it| it.policy.as_str()).or(asked);
                let Some(name) = switched.as_deref().or(wished).or(default) else {
                    return Ok(None);
                };
                let is_operators = switched.is_some() || default == Some(name);
                let replaces_default = !is_operators && config.policy.is_replaced_by(name, tier);
                let occupant = match (neighbour, path) {
                    (None, Some(path)) => occupant(runtime, path)?,
                    (neighbour, _) => neighbour,
                };
                check_ownership(name, place, occupant)?;
                let policy = PolicyFile::named(name, config).map_err(|error| match switched {
                    Some(_) => Error::Policy(format!(
                        "{error}; `policy apply` chose it, which removing {} undoes",
                        identity.switch_path().display()
                    )),
                    None => error,
                })?;
                let carried = (carried.cloned()).unwrap_or_else(|| Carried::new(saved.is_none()));
                let first = asked.or(default).unwrap_or(name);
                let ledger = Ledger::new(first, tenant_of(spec, config)?, carried);
                Self::new(
                    ledger.under(&policy, replaces_default)?,
                    Part::Owner(policy.into()),
                )
            }
        };
        guard.plan_covers(spec, saved.is_some());
        let reason = format_args!("the policy {}", guard.ledger.carried.policy);
        place.choice = (place.choice.clone()).at_least(Some(Tier::Hardened), reason);
        Ok(Some(guard))
    }

    fn joining(tie: &Tie, asked: Option<&str>, place: &Place) -> Result<Self> {
        let owner = tie.live_owner()?;
        let ledger = Ledger::of(&owner)?;
        if let Some(other) = asked.filter(|name| !ledger.carried.goes_by(name)) {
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
        Ok(Self::new(ledger, Part::Joiner(tie.clone())))
    }
}

fn check_ownership(name: &str, place: &Place, occupant: Option<Container>) -> Result<()> {
    let problem = match occupant {
        _ if is_unprivileged() => "needs root".into(),
        Some(other) => format!(
            "cannot be added to the network of {}, which has none",
            other.id()
        ),
        // The gateway would end with whichever of the pod's containers came first.
        None if place.lacks_sandbox => {
            "needs the pod to have a sandbox: under CRI-O, set drop_infra_ctr = false".into()
        }
        None => return Ok(()),
    };
    Err(Error::Policy(format!("the policy {name} {problem}")))
}

/// A live container in that namespace. It was not held to a policy's terms, and could lift the denial.
fn occupant(runtime: &Runtime, network: &Path) -> Result<Option<Container>> {
    let identify = |path: &Path| match path.metadata() {
        // A process that has exited has no namespace.
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(None),
        other => (other.map(|it| Some((it.dev(), it.ino()))))
            .with_action(|| format!("identify {}", path.display())),
    };
    let Some(network) = identify(network)? else {
        return Ok(None);
    };
    for (id, loaded) in runtime.load_each()? {
        let container = match loaded {
            Err(_) if runtime.is_emptied(&id) => continue,
            other => other?,
        };
        if let Some(process) = container.process()?
            && identify(format!("/proc/{}/ns/net", process.pid()).as_ref())? == Some(network)
        {
            return Ok(Some(container));
        }
    }
    Ok(None)
}
