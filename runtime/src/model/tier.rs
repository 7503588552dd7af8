//! The isolation tiers, and the one table that says what each is.
//!
//! Other code asks the table. It compares tiers only to find the higher one, since a new tier would
//! silently take the wrong branch of any other comparison.

use std::fmt;
use std::str::FromStr;

use oci_spec::runtime::LinuxNamespaceType as Kind;
use serde::{Deserialize, Serialize};
use strum_macros::VariantArray;

/// Ordered from the weakest boundary to the strongest.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    #[default]
    Plain,
    Hardened,
    Gvisor,
    Vm,
}

#[derive(Clone, Copy, Debug)]
pub enum BackendKind {
    Namespaces,
    Gvisor,
    Vm,
}

struct Row {
    name: &'static str,
    backend: BackendKind,
    isolates: bool,
    has_own_kernel: bool,
    has_templates: bool,
    has_snapshots: bool,
    hides_the_runtime: bool,
    lacks_namespaces: &'static [Kind],
}

impl Tier {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    fn row(self) -> Row {
        match self {
            Self::Plain => Row {
                name: "plain",
                backend: BackendKind::Namespaces,
                isolates: false,
                has_own_kernel: false,
                has_templates: false,
                has_snapshots: false,
                hides_the_runtime: false,
                lacks_namespaces: &[],
            },
            Self::Hardened => Row {
                name: "hardened",
                backend: BackendKind::Namespaces,
                isolates: true,
                has_own_kernel: false,
                has_templates: false,
                has_snapshots: false,
                hides_the_runtime: false,
                lacks_namespaces: &[],
            },
            Self::Gvisor => Row {
                name: "gvisor",
                backend: BackendKind::Gvisor,
                isolates: true,
                has_own_kernel: true,
                has_templates: false,
                has_snapshots: false,
                hides_the_runtime: false,
                // No exec could join the first, and gVisor has none of the second.
                lacks_namespaces: &[Kind::User, Kind::Time],
            },
            Self::Vm => Row {
                name: "vm",
                backend: BackendKind::Vm,
                isolates: true,
                has_own_kernel: true,
                has_templates: true,
                has_snapshots: true,
                hides_the_runtime: true,
                lacks_namespaces: &[],
            },
        }
    }

    pub fn name(self) -> &'static str {
        self.row().name
    }

    pub(crate) fn backend(self) -> BackendKind {
        self.row().backend
    }

    /// Whether the host rules apply, whatever the bundle asks for.
    pub fn isolates(self) -> bool {
        self.row().isolates
    }

    /// If so, the process that the engine sees is a proxy, and a pod's containers share that kernel.
    pub fn has_own_kernel(self) -> bool {
        self.row().has_own_kernel
    }

    pub fn has_templates(self) -> bool {
        self.row().has_templates
    }

    /// Whether a sandbox can be suspended, rolled back and forked.
    pub fn has_snapshots(self) -> bool {
        self.row().has_snapshots
    }

    /// Whether the workload, and what it might break out into, is in no pid namespace with a process
    /// of the runtime's. Every higher tier has to do so too.
    pub fn hides_the_runtime(self) -> bool {
        self.row().hides_the_runtime
    }

    pub fn lowest_with_snapshots() -> Self {
        let found = Self::ALL.iter().find(|tier| tier.has_snapshots());
        *found.expect("the table has one")
    }

    /// Those that a spec cannot ask for.
    pub fn lacks_namespaces(self) -> &'static [Kind] {
        self.row().lacks_namespaces
    }

    /// A tier that isolates on the host's kernel has to put less of that kernel in reach.
    pub fn is_hardened(self) -> bool {
        self.isolates() && !self.has_own_kernel()
    }

    /// What a policy needs at least.
    pub fn lowest_that_isolates() -> Self {
        let found = Self::ALL.iter().find(|tier| tier.isolates());
        *found.expect("the table has one")
    }

    /// A near miss is an error, since it would run as `plain`. `dev` or `v2` means no tier.
    pub(super) fn meant_by(word: &str) -> Result<Option<Self>, String> {
        let letters = word.to_ascii_lowercase();
        let is_near = |tier: &Self| {
            let edits = tier.name().len().div_ceil(4);
            tier.isolates() && strsim::osa_distance(&letters, tier.name()) <= edits
        };
        let means_one =
            letters.bytes().all(|it| it.is_ascii_lowercase()) && Self::ALL.iter().any(is_near);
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
        let found = Self::ALL.iter().find(|tier| tier.name() == name);
        found.copied().ok_or_else(|| {
            let mut names: Vec<_> = Self::ALL.iter().map(|tier| tier.name()).collect();
            let (last, others) = (names.pop().unwrap_or_default(), names.join(", "));
            format!("unknown tier {name:?}: the tiers are {others} and {last}")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Tier;

    #[test]
    fn a_higher_tier_never_grants_more() {
        for pair in Tier::ALL.windows(2) {
            assert!(pair[0].isolates() <= pair[1].isolates());
            assert!(pair[0].has_own_kernel() <= pair[1].has_own_kernel());
        }
    }

    #[test]
    fn each_tier_is_stored_under_its_name() {
        for &tier in Tier::ALL {
            assert_eq!(serde_json::to_value(tier).unwrap(), tier.name());
            assert_eq!(tier.name().parse(), Ok(tier));
        }
    }
}
