//! From a bundle to what its tier will really run.

use std::path::Path;

use oci_spec::runtime::Spec;
use runtier_container::Confinement;
use runtier_container::cgroup::check_harmless_properties;

use crate::hardened::{self, Facts};
use crate::{Bundle, Config, Error, Placement, Result, Tier};

pub(crate) struct Admission {
    pub tier: Tier,
    /// With the tier's changes made.
    pub bundle: Bundle,
    pub confinement: Confinement,
    /// What a container above `plain` is judged against once more, when it has been built.
    pub facts: Option<Facts>,
}

impl Admission {
    pub fn of(
        mut bundle: Bundle,
        tier: Tier,
        id: &str,
        state_root: &Path,
        placement: Placement,
        config: &Config,
    ) -> Result<Self> {
        if tier == Tier::Plain {
            let confinement = Confinement::of(&bundle.spec)?;
            return Ok(Self {
                tier,
                bundle,
                confinement,
                facts: None,
            });
        }
        let settings = &config.hardened;
        let facts = examine(&bundle.spec, id, state_root, placement, config)?;
        let accepted = hardened::judge(tier, &bundle.spec, &facts, settings)
            .map_err(|refusals| Error::refused(tier, refusals))?;
        let confinement = accepted.confinement()?;
        bundle.spec = accepted.spec;
        let facts = Some(facts);
        Ok(Self {
            tier,
            bundle,
            confinement,
            facts,
        })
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
    Ok(Facts::gather(
        spec,
        id,
        state_root,
        placement,
        &config.hardened,
    )?)
}
