//! Which policy a new container comes under.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use oci_spec::runtime::LinuxNamespaceType::Network;
use oci_spec::runtime::Spec;
use runtier_container::Context;
use runtier_container::spec::SpecExt;

use super::place::{Place, Role};
use crate::egress::{Enforcement, Identity, Part, PolicyFile, PolicyState, live_owner};
use crate::host::is_unprivileged;
use crate::model::{Config, Error, Result, Tier, annotations, tenant_of};
use crate::state::{Container, CutOff, PolicyLink, SavedPolicy, StateRoot, networks};

/// Raises the tier if there is one. For a restore, `saved` has what the checkpoint carries, if anything.
/// A fork that is restarted has had the `earlier` one.
pub fn choose(
    spec: &Spec,
    identity: Identity,
    place: &mut Place,
    saved: Option<Option<SavedPolicy>>,
    earlier: Option<&str>,
    root: &StateRoot,
    config: &Config,
) -> Result<Option<Enforcement>> {
    let asked = spec.annotation(annotations::POLICY);
    let path = spec.namespace(Network).and_then(|it| it.path().as_deref());
    let neighbour = match &place.role {
        Role::Member(membership) => Some(membership.sandbox.clone()),
        _ => networks::resident(path)?,
    };
    if let Some(neighbour) = &neighbour
        && CutOff::of(neighbour)?.is_some()
    {
        // A guest's frames, or a container with raw sockets, would get past the denial.
        return Err(Error::Policy(format!(
            "no container can join the network of {}, which `policy apply` has cut off",
            neighbour.id()
        )));
    }
    let mut enforcement = match neighbour.as_ref().and_then(Container::policy_link) {
        Some(link) => joining(link, asked, place, identity)?,
        None => {
            // `policy apply` may have locked the guest down since its bundle was written.
            let carried = saved.as_ref().and_then(Option::as_ref);
            let kept = carried.filter(|it| asked.is_none_or(|name| it.goes_by(name)));
            let (switched, tier) = (identity.switched_to()?, place.choice.tier);
            let default = config.policy.default_for(tier);
            let wished = kept.map(|it| it.policy.as_str()).or(earlier).or(asked);
            let Some(name) = switched.as_deref().or(wished).or(default) else {
                return Ok(None);
            };
            let is_operators = switched.is_some() || default == Some(name);
            let replaces_default = !is_operators && config.policy.is_replaced_by(name, tier);
            let occupant = match (neighbour, path) {
                (None, Some(path)) => occupant(root, path)?,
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
            let carried = (carried.cloned()).unwrap_or_else(|| SavedPolicy::new(saved.is_none()));
            let first = asked.or(default).unwrap_or(name);
            let mut state = PolicyState::new(first, tenant_of(spec, config)?, carried);
            state.records_processes = config.audit.processes;
            Enforcement::new(
                state.under(&policy, replaces_default)?,
                Part::Owner(policy.into()),
                identity,
            )
        }
    };
    enforcement.plan_covers(spec, saved.is_some());
    let reason = format_args!("the policy {}", enforcement.state.carried.policy);
    place.choice = (place.choice.clone()).at_least(Some(Tier::lowest_that_isolates()), reason);
    Ok(Some(enforcement))
}

fn joining(
    link: &PolicyLink,
    asked: Option<&str>,
    place: &Place,
    identity: Identity,
) -> Result<Enforcement> {
    let owner = live_owner(link)?;
    let state = PolicyState::of(&owner)?;
    if let Some(other) = asked.filter(|name| !state.carried.goes_by(name)) {
        return Err(Error::Policy(format!(
            "the container names the policy {other:?}, and its network, that of {}, has {}",
            owner.id(),
            state.carried.policy
        )));
    }
    if place.choice.tier.has_own_kernel() && !matches!(place.role, Role::Member(_)) {
        return Err(Error::Policy(format!(
            "a guest cannot join the network of {}, which has a policy",
            owner.id()
        )));
    }
    Ok(Enforcement::new(
        state,
        Part::Joiner(link.clone()),
        identity,
    ))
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
fn occupant(root: &StateRoot, network: &Path) -> Result<Option<Container>> {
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
    for (id, loaded) in root.load_each()? {
        let container = match loaded {
            Err(_) if root.is_emptied(&id) => continue,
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
