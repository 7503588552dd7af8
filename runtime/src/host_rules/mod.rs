//! What of the host no isolating tier hands over.
//!
//! [`Facts::gather`] looks at the host, and [`refusals`] is a pure function of those facts and the
//! spec. [`verify`] judges again what was really built.

mod exposure;
mod facts;
mod guarded;
mod mount_table;
mod namespaces;
mod places;
mod verify;

pub use exposure::source_field;
pub use facts::{Facts, is_host_namespace, is_writable};
pub use namespaces::user_namespace;
pub use verify::{keeps_secrets, verify};

use oci_spec::runtime::Spec;

use crate::model::Finding;

/// Loosened rules are among them.
pub fn refusals(spec: &Spec, facts: &Facts) -> Vec<Finding> {
    let mut refusals = namespaces::host_namespaces(spec, &facts.host_namespaces);
    refusals.extend(exposure::refusals(&facts.views, &facts.guarded));
    refusals
}
