//! The vm tier.

use crate::Config;
use crate::check::Problem;
pub(crate) use crate::namespaces::Namespaces as Vm;

pub(crate) const ANNOTATIONS: &[&str] = &[];

/// Why this host cannot run the tier; empty if it can. `create` refuses on the first.
pub(crate) fn problems(config: &Config) -> Vec<Problem> {
    let _ = (
        &config.vm.kernel,
        &config.vm.initrd,
        config.vm.boot_timeout_seconds,
    );
    vec![Problem::new(
        "not-built",
        "this build has no vm tier",
        "Use another tier.",
    )]
}
