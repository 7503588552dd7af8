//! Whether a new container starts from the snapshot that it names.

use oci_spec::runtime::Spec;
use runtier_container::spec::SpecExt;

use super::place::Role;
use crate::model::{Config, Result, annotations};
use crate::state::Roster;
use crate::state::snapshots::{ForkMark, Shape, Snapshot, Store, tenant_for};

#[derive(Default)]
pub struct Origin {
    pub snapshot: Option<Snapshot>,
    /// For a fork that is being restarted, the policy that it had.
    pub earlier_policy: Option<String>,
}

pub fn origin(id: &str, spec: &Spec, role: &Role, config: &Config) -> Result<Origin> {
    let Some(name) = spec.annotation(annotations::SNAPSHOT) else {
        return Ok(Origin::default());
    };
    if let Some(mark) = ForkMark::find(spec, id, name)? {
        log::warn!(
            "container {id} has been started from the snapshot {name} before, so it runs its command on the root that it has"
        );
        return Ok(Origin {
            snapshot: None,
            earlier_policy: mark.policy,
        });
    }
    let open = || Store::of(config).open(&tenant_for(spec, config)?, name);
    let snapshot = match role {
        Role::Alone => {
            let snapshot = open()?;
            if snapshot.manifest.is_of_a_pod() {
                return Err(snapshot.error("it is of a pod, and this container is in none"));
            }
            Some(snapshot)
        }
        Role::Sandbox => Some(open()?),
        Role::Member(membership) => {
            let roster = Roster::read(&membership.sandbox)?;
            roster.check_knows_snapshots()?;
            // Later members, and those that are restarted, have the pod's annotations too.
            if roster.is_forked {
                None
            } else {
                for_member(id, spec, open()?)?
            }
        }
    };
    Ok(Origin {
        snapshot,
        earlier_policy: None,
    })
}

/// One that had already ended when the pod was saved runs again, as an init container has to.
fn for_member(id: &str, spec: &Spec, snapshot: Snapshot) -> Result<Option<Snapshot>> {
    let (manifest, shape) = (&snapshot.manifest, Shape::of(spec));
    match (manifest.member_like(id, &shape, &[]), &shape.name) {
        (Some(_), _) => Ok(Some(snapshot)),
        (None, Some(name)) if manifest.other_members.contains(name) => Ok(None),
        (None, Some(name)) => {
            Err(snapshot.error(format_args!("it has no container named {name:?}")))
        }
        (None, None) => Err(snapshot.error(format_args!(
            "it has no member of a pod with the command {:?}",
            shape.command
        ))),
    }
}
