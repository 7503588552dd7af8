//! From a bundle and the configuration to what its tier will really run, or to a refusal.
//!
//! It changes nothing, so `explain` says just what `create` would do.

mod bundle;
pub mod criu_image;
mod fork;
pub mod guest;
mod image_volumes;
mod membership;
mod place;
mod policy;
#[cfg(test)]
mod tests;

use std::borrow::Cow;
use std::path::Path;

use oci_spec::runtime::Spec;
use runtier_container::Confinement;
use runtier_container::cgroup::{Placement, check_harmless_properties};

pub use bundle::Bundle;
pub use membership::Membership;
pub use place::Role;

use crate::egress::{Enforcement, Identity, PolicyFile};
use crate::hardened::{self, Hardening};
use crate::host_rules::{self, Facts};
use crate::model::{BackendKind, Choice, Config, Error, Finding, HardenedConfig, Result, Tier};
use crate::state::snapshots::Snapshot;
use crate::state::{Checkpoint, Container, SavedPolicy, StateRoot};
use criu_image::CriuImage;
use guest::{Plan, Planned};
use place::Place;

pub struct Request<'a> {
    pub root: &'a StateRoot,
    pub id: &'a str,
    pub config: &'a Config,
    pub placement: Placement,
    /// A checkpoint's folder.
    pub restore: Option<&'a Path>,
}

pub struct Admitted {
    pub tier: Tier,
    pub role: Role,
    pub policy: Option<Enforcement>,
    /// What a guest is to be restored from.
    pub checkpoint: Option<Checkpoint>,
    /// The same for a container on the host's kernel.
    pub criu_image: Option<CriuImage>,
    /// The snapshot that it, or the pod that it holds, starts from.
    pub fork: Option<Snapshot>,
    hardening: Option<Hardening>,
    /// For a guest, while the spec is as it was admitted.
    planned: Option<Planned>,
    /// What an isolated container is judged against once more, when it has been built.
    judged: Option<(Facts, HardenedConfig)>,
}

impl Request<'_> {
    /// Returns the tier, which is `floor` or higher, and what that tier says to the bundle. The spec
    /// gets the tier's changes.
    pub fn admit(&self, bundle: &mut Bundle, floor: Choice) -> Result<(Choice, Result<Admitted>)> {
        let identity = Identity::of(self.id, &bundle.dir, &bundle.spec);
        let mut place = Place::of(&mut bundle.spec, floor, self.root, self.config)?;
        let tier = place.choice.tier;
        let (checkpoint, criu_image) = match self.restore {
            None => (None, None),
            Some(dir) if tier.has_own_kernel() => (Some(Checkpoint::read(dir, tier)?), None),
            Some(dir) => (None, Some(CriuImage::read(dir, tier)?)),
        };
        let origin = match self.restore {
            Some(_) => fork::Origin::default(),
            None => fork::origin(self.id, &bundle.spec, &place.role, self.config)?,
        };
        // A member has its pod's policy.
        let forked = origin
            .snapshot
            .as_ref()
            .filter(|_| place.role.sandbox_id().is_none());
        let saved = (checkpoint.as_ref().map(|it| it.manifest.policy.clone()))
            .or(criu_image.as_ref().map(CriuImage::policy))
            .or(forked.map(|it| it.manifest.policy.clone().map(SavedPolicy::forked)));
        let policy = policy::choose(
            &bundle.spec,
            identity,
            &mut place,
            saved,
            origin.earlier_policy.as_deref(),
            self.root,
            self.config,
        )?;
        let unjudged = Admitted {
            tier: place.choice.tier,
            role: place.role,
            policy,
            checkpoint,
            criu_image,
            fork: origin.snapshot,
            hardening: None,
            planned: None,
            judged: None,
        };
        Ok((place.choice, self.examine(bundle, unjudged)))
    }

    fn examine(&self, bundle: &mut Bundle, mut admitted: Admitted) -> Result<Admitted> {
        let tier = admitted.tier;
        bundle.check_sources(tier)?;
        if tier.isolates() {
            image_volumes::turn_into_binds(&mut bundle.spec);
            let tightened = admitted.policy.as_ref().map(|it| it.tighten(self.config));
            let config = tightened.map_or(Cow::Borrowed(self.config), Cow::Owned);
            let facts = self.gather(&bundle.spec, &config)?;
            admitted.hardening = judge(tier, &mut bundle.spec, &facts, &config.hardened)
                .map_err(|refusals| Error::refused(tier, refusals))?;
            admitted.judged = Some((facts, config.hardened.clone()));
        }
        match tier.backend() {
            BackendKind::Namespaces => {}
            BackendKind::Gvisor | BackendKind::Vm => {
                let planned =
                    guest::check(tier, &mut bundle.spec, &admitted.role, &self.config.vm)?;
                admitted.planned = Some(planned);
            }
        }
        Ok(admitted)
    }

    fn gather(&self, spec: &Spec, config: &Config) -> Result<Facts> {
        if self.placement.systemd {
            check_harmless_properties(spec)?;
        }
        let (root, secrets) = (self.root.path(), PolicyFile::all_secret_files(config)?);
        Ok(Facts::gather(
            spec,
            self.id,
            root,
            self.placement,
            config,
            &secrets,
        )?)
    }
}

/// For a tier that isolates. A guest's privileges are over its own kernel, so only what it gets of
/// the host is judged.
fn judge(
    tier: Tier,
    spec: &mut Spec,
    facts: &Facts,
    settings: &HardenedConfig,
) -> Result<Option<Hardening>, Vec<Finding>> {
    let mut refusals = host_rules::refusals(spec, facts);
    if tier.is_hardened() {
        refusals.extend(hardened::refusals(spec, facts));
    }
    settings.enforce(refusals)?;
    Ok((tier.is_hardened()).then(|| Hardening::apply(spec, facts, settings)))
}

impl Admitted {
    pub fn into_changes(self) -> Vec<Finding> {
        self.hardening.map(|it| it.changes).unwrap_or_default()
    }

    /// To be called before the spec is changed.
    pub fn forget_plan(&mut self) {
        self.planned = None;
    }

    /// For a guest.
    pub fn plan(&self, spec: &Spec, has_disk: bool) -> Result<Plan> {
        match self.planned.as_ref().filter(|it| it.has_disk == has_disk) {
            Some(planned) => Ok(planned.plan.clone()),
            None => Ok(Plan::of(self.tier, spec, &self.role, has_disk)?),
        }
    }

    /// Compiles the seccomp profile, which may add to the host's cache.
    pub fn confinement(&self, spec: &Spec) -> Result<Confinement> {
        let own = match self.tier.backend() {
            BackendKind::Gvisor => Confinement::on_gvisor(spec)?,
            BackendKind::Namespaces | BackendKind::Vm => Confinement::of(spec)?,
        };
        match &self.hardening {
            Some(hardening) => hardening.confine(own),
            None => Ok(own),
        }
    }

    /// Judges the mounts and namespaces that the container's process really has.
    pub fn verify(&self, container: &Container) -> Result<()> {
        match &self.judged {
            Some((facts, settings)) => host_rules::verify(container, facts, settings),
            None => Ok(()),
        }
    }
}
