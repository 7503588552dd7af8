//! The annotations under runtier's prefix, and the tier that they ask for.

use oci_spec::runtime::Spec;
use runtier_container::spec::SpecExt;

use crate::{Choice, Error, Result, vm};

const PREFIX: &str = "io.runtier.";
const TIER_ANNOTATION: &str = "io.runtier.tier";

impl Choice {
    /// Raises the floor to what the spec asks for.
    pub fn for_spec(self, spec: &Spec) -> Result<Self> {
        let invalid = |key: &str, reason: String| Error::Annotation {
            key: key.to_owned(),
            reason,
        };
        // A misspelt key must not leave a tenant with less isolation than it believes it has.
        let mut keys = spec
            .annotations()
            .iter()
            .flat_map(|annotations| annotations.keys());
        let is_ours = |key: &str| key.trim_start().to_ascii_lowercase().starts_with(PREFIX);
        if let Some(key) = keys.find(|key| is_ours(key) && !known().any(|one| one == *key)) {
            let known = known().collect::<Vec<_>>().join(", ");
            return Err(invalid(
                key,
                format!("unknown key; the known ones are {known}"),
            ));
        }
        let asked = spec.annotation(TIER_ANNOTATION).map(str::parse).transpose();
        let asked = asked.map_err(|reason| invalid(TIER_ANNOTATION, reason))?;
        Ok(self.at_least(asked, format_args!("the annotation {TIER_ANNOTATION}")))
    }
}

/// Every annotation that runtier reads under its own prefix.
pub(crate) fn known() -> impl Iterator<Item = &'static str> {
    [
        TIER_ANNOTATION,
        crate::egress::ANNOTATION,
        crate::pod::TENANT_ANNOTATION,
    ]
    .into_iter()
    .chain(vm::ANNOTATIONS.iter().copied())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tier;

    fn spec(key: &str, value: &str) -> Spec {
        let mut spec = Spec::default();
        spec.set_annotations(Some([(key.into(), value.into())].into()));
        spec
    }

    #[test]
    fn an_annotation_raises_the_floor_and_never_lowers_it() {
        let floor = Choice::default().for_program("runtier-hardened").unwrap();
        for (asked, expected) in [("plain", Tier::Hardened), ("vm", Tier::Vm)] {
            assert_eq!(
                floor
                    .clone()
                    .for_spec(&spec(TIER_ANNOTATION, asked))
                    .unwrap()
                    .tier,
                expected
            );
        }
    }

    #[test]
    fn misspellings_are_errors() {
        for (key, value) in [
            (TIER_ANNOTATION, "VM"),
            (TIER_ANNOTATION, ""),
            ("io.runtier.teir", "vm"),
            ("IO.Runtier.tier", "vm"),
        ] {
            assert!(
                Choice::default().for_spec(&spec(key, value)).is_err(),
                "{key}={value}"
            );
        }
    }
}
