//! The annotations under runtier's prefix, and the tier that they ask for.

use std::num::NonZeroU32;
use std::time::Duration;

use oci_spec::runtime::Spec;
use runtier_container::spec::SpecExt;

use super::choice::Choice;
use super::error::{Error, Result};
use super::tier::Tier;

const PREFIX: &str = "io.runtier.";
const TIER: &str = "io.runtier.tier";
pub const POLICY: &str = "io.runtier.policy";
pub const TENANT: &str = "io.runtier.tenant";
pub const VM_CPUS: &str = "io.runtier.vm.cpus";
pub const VM_MEMORY: &str = "io.runtier.vm.memory";
pub const VM_DISK: &str = "io.runtier.vm.disk";
pub const IDLE: &str = "io.runtier.idle";
pub const SNAPSHOT: &str = "io.runtier.snapshot";
pub const ALL: [&str; 8] = [
    TIER, POLICY, TENANT, VM_CPUS, VM_MEMORY, VM_DISK, IDLE, SNAPSHOT,
];

const MAX_NAME: usize = 63;

pub fn check_snapshot_name(name: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    if name.len() <= MAX_NAME
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(is_allowed)
    {
        return Ok(());
    }
    Err(format!(
        "a name is a letter or a digit, and then up to {} of those, '.', '_' and '-'",
        MAX_NAME - 1
    ))
}

/// How long a sandbox may be idle before it is suspended.
pub fn idle_time(spec: &Spec) -> Result<Option<Duration>> {
    let parse = |text: &str| {
        let seconds = text.parse::<NonZeroU32>().map_err(|_| Error::Annotation {
            key: IDLE.into(),
            reason: format!(
                "{text:?} is not a whole number of seconds from 1 to {}",
                u32::MAX
            ),
        });
        seconds.map(|it| Duration::from_secs(it.get().into()))
    };
    spec.annotation(IDLE).map(parse).transpose()
}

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
        if let Some(key) = keys.find(|key| is_ours(key) && !ALL.contains(&key.as_str())) {
            let known = ALL.join(", ");
            return Err(invalid(
                key,
                format!("unknown key; the known ones are {known}"),
            ));
        }
        let asked = spec.annotation(TIER).map(str::parse).transpose();
        let asked = asked.map_err(|reason| invalid(TIER, reason))?;
        let mut choice = self.at_least(asked, format_args!("the annotation {TIER}"));
        for key in [IDLE, SNAPSHOT] {
            let needed = spec.annotation(key).map(|_| Tier::lowest_with_snapshots());
            choice = choice.at_least(needed, format_args!("the annotation {key}"));
        }
        idle_time(spec).map(|_| choice)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
                floor.clone().for_spec(&spec(TIER, asked)).unwrap().tier,
                expected
            );
        }
    }

    #[test]
    fn misspellings_are_errors() {
        for (key, value) in [
            (TIER, "VM"),
            (TIER, ""),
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
