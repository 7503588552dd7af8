//! A container's place in its pod, and the tier that follows from it.

use oci_spec::runtime::Spec;

use super::membership::Membership;
use crate::model::{BackendKind, Choice, Claim, Config, Error, Result};
use crate::state::{Container, StateRoot};

pub struct Place {
    pub choice: Choice,
    pub role: Role,
    /// It is in a pod whose namespaces no container holds.
    pub lacks_sandbox: bool,
}

/// What a container is to a guest. In the other tiers a pod is only namespaces, which the spec names.
#[derive(Debug)]
pub enum Role {
    Alone,
    /// It holds a pod's namespaces, and does no work of its own.
    Sandbox,
    Member(Box<Membership>),
}

impl Place {
    /// A pod's tier is a floor for its containers, and none of them can leave the pod's kernel.
    pub fn of(spec: &mut Spec, floor: Choice, root: &StateRoot, config: &Config) -> Result<Self> {
        let choice = floor.for_spec(spec)?;
        let place = |choice, role| {
            Ok(Self {
                choice,
                role,
                lacks_sandbox: false,
            })
        };
        let find = |id: &str| match root.load(id) {
            Err(Error::NotFound | Error::InvalidId(_)) => Ok(None),
            other => other.map(Some),
        };
        let (id, may_stand_alone) = match Claim::of(spec, config.engine) {
            // Outside its guest, a member's path to "the pod's pid namespace" leads to the host's.
            Claim::Contradictory(named) => {
                let pods = named
                    .iter()
                    .map(|id| find(id))
                    .collect::<Result<Vec<_>>>()?;
                let is_above = pods.iter().flatten().any(|pod| pod.tier() > choice.tier);
                if !choice.tier.has_own_kernel() && !is_above {
                    return place(choice, Role::Alone);
                }
                let reason = "containerd's and CRI-O's pod annotations disagree: set `engine` in \
                              the configuration to say whose count";
                return Err(Error::Pod(reason.into()));
            }
            Claim::Alone => return place(choice, Role::Alone),
            Claim::Sandbox => return place(choice, Role::Sandbox),
            Claim::Member {
                sandbox,
                may_stand_alone,
            } => (sandbox, may_stand_alone),
        };
        let sandbox = find(&id)?;
        let pods_tier = sandbox.as_ref().map(|sandbox| sandbox.tier());
        let choice = choice.at_least(pods_tier, format_args!("its pod's sandbox {id}"));
        if !choice.tier.has_own_kernel() {
            let lacks_sandbox = sandbox.is_none() && !may_stand_alone;
            return Ok(Self {
                choice,
                role: Role::Alone,
                lacks_sandbox,
            });
        }
        let problem = match sandbox {
            Some(sandbox) if sandbox.tier() < choice.tier => {
                let (own, tier) = (choice.tier, sandbox.tier());
                let reason = format!("a container cannot have the {own} tier in a {tier} pod");
                return Err(Error::Pod(reason));
            }
            Some(sandbox) => match membership(spec, sandbox)? {
                Some(membership) => return place(choice, Role::Member(membership.into())),
                None => format!("the container is not in the network namespace of sandbox {id}"),
            },
            None => format!(
                "the pod has no sandbox {id:?} to hold its guest. Under CRI-O, set \
                 drop_infra_ctr = false"
            ),
        };
        if may_stand_alone {
            place(choice, Role::Alone)
        } else {
            Err(Error::Pod(problem))
        }
    }
}

/// `None` if the container does not belong to the sandbox's kernel.
fn membership(spec: &mut Spec, sandbox: Container) -> Result<Option<Membership>> {
    match sandbox.tier().backend() {
        BackendKind::Namespaces => Ok(None),
        BackendKind::Gvisor | BackendKind::Vm => Membership::of(spec, sandbox),
    }
}

impl Role {
    pub fn sandbox_id(&self) -> Option<&str> {
        match self {
            Self::Member(membership) => Some(membership.sandbox.id()),
            _ => None,
        }
    }
}
