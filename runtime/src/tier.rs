//! The isolation tiers, and the choice between them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Ordered from the weakest boundary to the strongest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    #[default]
    Plain,
    Hardened,
    Vm,
}

impl Tier {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Hardened, Self::Vm];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Hardened => "hardened",
            Self::Vm => "vm",
        }
    }

    /// A near miss is an error, since it would run as `plain`. `dev` or `v2` means no tier.
    fn meant_by(word: &str) -> Result<Option<Self>, String> {
        let letters = word.to_ascii_lowercase();
        let is_near = |(tier, edits): (Self, usize)| {
            letters.bytes().all(|it| it.is_ascii_lowercase())
                && strsim::osa_distance(&letters, tier.name()) <= edits
        };
        let means_one = [(Self::Hardened, 2), (Self::Vm, 1)]
            .into_iter()
            .any(is_near);
        means_one.then(|| word.parse()).transpose()
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

impl FromStr for Tier {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|tier| tier.name() == name);
        found.ok_or_else(|| format!("unknown tier {name:?}: the tiers are plain, hardened and vm"))
    }
}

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
