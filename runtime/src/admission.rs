//! From a bundle to what its tier will really run.

use std::borrow::Cow;
use std::path::Path;

use oci_spec::runtime::Spec;
use runtier_container::Confinement;
use runtier_container::cgroup::check_harmless_properties;
use rustix::process::Pid;

use crate::egress::{Guard, Identity, PolicyFile};
use crate::hardened::{self, Facts};
use crate::pod::{Place, Role};
use crate::vm::Checkpoint;
use crate::{Bundle, Choice, Config, Container, Error, Placement, Result, Runtime, Tier};

/// The tier, pod and policy that a spec comes to, before it is judged.
pub(crate) struct Standing {
    pub place: Place,
    pub guard: Option<Guard>,
    checkpoint: Option<Checkpoint>,
}

pub(crate) struct Admission {
    pub tier: Tier,
    /// With the tier's changes made.
    pub bundle: Bundle,
    pub terms: Terms,
}

pub(crate) struct Terms {
    pub role: Role,
    pub guard: Option<Guard>,
    /// What a guest is to be restored from.
    pub checkpoint: Option<Checkpoint>,
    pub confinement: Confinement,
    /// What a container above `plain` is judged against once more, when it has been built.
    facts: Option<Facts>,
}

impl Standing {
    pub fn of(
        spec: &mut Spec,
        identity: &Identity,
        floor: Choice,
        image: Option<&Path>,
        runtime: &Runtime,
        config: &Config,
    ) -> Result<Self> {
        let mut place = Place::of(spec, floor, runtime, config)?;
        let image = image.filter(|_| place.choice.tier == Tier::Vm);
        let checkpoint = image.map(Checkpoint::read).transpose()?;
        let saved = checkpoint.as_ref().map(Checkpoint::policy);
        let guard = Guard::choose(spec, identity, &mut place, saved, runtime, config)?;
        Ok(Self {
            place,
            guard,
            checkpoint,
        })
    }

    /// The configuration to judge the container by.
    pub fn tighten<'a>(&self, config: &'a Config) -> Cow<'a, Config> {
        (self.guard.as_ref()).map_or(Cow::Borrowed(config), |it| Cow::Owned(it.tighten(config)))
    }
}

impl Admission {
    pub fn of(
        mut bundle: Bundle,
        standing: Standing,
        id: &str,
        state_root: &Path,
        placement: Placement,
        config: &Config,
    ) -> Result<Self> {
        let tier = standing.place.choice.tier;
        let (confinement, facts) = if tier == Tier::Plain {
            (Confinement::of(&bundle.spec)?, None)
        } else {
            let facts = examine(&bundle.spec, id, state_root, placement, config)?;
            let accepted = hardened::judge(tier, &bundle.spec, &facts, &config.hardened)
                .map_err(|refusals| Error::refused(tier, refusals))?;
            let confinement = accepted.confinement()?;
            bundle.spec = accepted.spec;
            (confinement, Some(facts))
        };
        let terms = Terms {
            role: standing.place.role,
            guard: standing.guard,
            checkpoint: standing.checkpoint,
            confinement,
            facts,
        };
        Ok(Self {
            tier,
            bundle,
            terms,
        })
    }
}

impl Terms {
    /// A back end calls it once `pid` is in its network namespace, before any of the workload can run.
    pub fn seal_network(&self, container: &mut Container, pid: Pid) -> Result<()> {
        (self.guard.as_ref()).map_or(Ok(()), |guard| guard.seal(container, pid))
    }

    /// Judges the mounts and namespaces that the container's process really has.
    pub fn verify(&self, container: &Container, config: &Config) -> Result<()> {
        let verify = |facts| hardened::verify(container, facts, &config.hardened);
        self.facts.as_ref().map_or(Ok(()), verify)
    }
}

/// What comes before judging a spec for a tier above `plain`, in `create` and `explain` alike.
pub(crate) fn examine(
    spec: &Spec,
    id: &str,
    state_root: &Path,
    placement: Placement,
    config: &Config,
) -> Result<Facts> {
    if placement.systemd {
        check_harmless_properties(spec)?;
    }
    let secret_files = PolicyFile::all_secret_files(config)?;
    Ok(Facts::gather(
        spec,
        id,
        state_root,
        placement,
        config,
        &secret_files,
    )?)
}
