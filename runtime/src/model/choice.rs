//! The choice between the tiers, which can only go up.

use std::fmt;

use serde::Serialize;

use super::error::{Error, Result};
use super::tier::Tier;

/// A tier, and what asked for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Choice {
    pub tier: Tier,
    pub reason: String,
}

impl Default for Choice {
    fn default() -> Self {
        Self {
            tier: Tier::default(),
            reason: "the default".into(),
        }
    }
}

impl Choice {
    /// The higher of this and `tier`. Nothing can lower a choice.
    #[must_use]
    pub fn at_least(self, tier: Option<Tier>, reason: impl fmt::Display) -> Self {
        match tier {
            Some(tier) if tier > self.tier => Self {
                tier,
                reason: reason.to_string(),
            },
            _ => self,
        }
    }

    /// Raises the floor to what a program name such as `runtier-vm` stands for.
    pub fn for_program(self, name: &str) -> Result<Self> {
        let mut words = name
            .strip_prefix("runtier-")
            .unwrap_or_default()
            .split(['-', '.', '_']);
        let tier = Tier::meant_by(words.next().unwrap_or_default());
        let tier = tier.map_err(|fault| Error::file(name, fault))?;
        Ok(self.at_least(tier, format_args!("the program name {name}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_name_that_nearly_names_a_tier_never_runs_as_plain() {
        let tier = |name| Choice::default().for_program(name).map(|it| it.tier).ok();
        for name in ["runtier-vm", "runtier-vm.new", "runtier-vm-0.2.0"] {
            assert_eq!(tier(name), Some(Tier::Vm), "{name}");
        }
        for name in ["runtier-hardend", "runtier-VM", "runtier-kvm", "runtier-mv"] {
            assert_eq!(tier(name), None, "{name}");
        }
        for name in [
            "runc",
            "runtier",
            "runtier-dev",
            "runtier-v2",
            "runtier-0.1.0",
        ] {
            assert_eq!(tier(name), Some(Tier::Plain), "{name}");
        }
    }
}
