//! The hardened tier.
//!
//! [`Facts::gather`] looks at the host, and [`judge`] is a pure function of those facts, the spec
//! and the operator's settings. [`verify`] judges again what was really built.

mod amend;
mod bpf;
mod exposure;
mod facts;
mod file_capabilities;
mod filter;
mod guarded;
mod mount_table;
mod refuse;
mod rule;
#[cfg(test)]
mod tests;
mod tighten;
mod verify;

use oci_spec::runtime::{LinuxNamespaceType as Kind, Spec};
use runtier_container::Confinement;
use serde::Serialize;

pub(crate) use amend::{confine_exec, confine_update};
pub(crate) use facts::{Facts, is_host_namespace};
pub(crate) use rule::Settings;
pub use rule::{Finding, Rule};
pub(crate) use verify::{keeps_secrets, verify};

use crate::{Result, Tier};

/// What `create` would do with a bundle.
#[derive(Clone, Debug, Serialize)]
pub struct Explanation {
    pub tier: Tier,
    pub reason: String,
    pub changes: Vec<Finding>,
    pub refusals: Vec<Finding>,
}

/// A spec that a tier accepts, as it will run.
#[derive(Debug)]
pub(crate) struct Accepted {
    pub spec: Spec,
    pub changes: Vec<Finding>,
    /// The rules of the stacked filter.
    filtered: Vec<Rule>,
    ignores_file_capabilities: bool,
    scope_signals: bool,
    scope_abstract_sockets: bool,
}

impl Accepted {
    pub fn confinement(&self) -> Result<Confinement> {
        Ok(Confinement {
            base_filter: filter::assemble(&self.filtered)?,
            ignores_file_capabilities: self.ignores_file_capabilities,
            scope_signals: self.scope_signals,
            scope_abstract_sockets: self.scope_abstract_sockets,
            ..Confinement::of(&self.spec)?
        })
    }
}

/// The spec that `tier`, which is above `plain`, runs in place of this one, or every refusal.
pub(crate) fn judge(
    tier: Tier,
    spec: &Spec,
    facts: &Facts,
    settings: &Settings,
) -> Result<Accepted, Vec<Finding>> {
    // A guest's privileges are over its own kernel, so only what it gets of the host is judged.
    let shares_kernel = tier != Tier::Vm;
    let mut refusals = refuse::host_namespaces(spec, &facts.host_namespaces);
    refusals.extend(exposure::refusals(&facts.views, &facts.guarded));
    if shares_kernel {
        refusals.extend(refuse::privileges(spec, facts));
    }
    enforced(refusals, settings)?;

    let mut accepted = Accepted {
        spec: spec.clone(),
        changes: Vec::new(),
        filtered: Vec::new(),
        ignores_file_capabilities: false,
        scope_signals: false,
        scope_abstract_sockets: false,
    };
    if shares_kernel {
        accepted.changes = tighten::apply(&mut accepted.spec, facts, settings);
        accepted.keep_programs_working(spec, facts);
        accepted.add_filter(settings);
        if facts.has_landlock_scopes && settings.enforces(Rule::Landlock) {
            accepted.add_scopes(facts);
        }
    }
    Ok(accepted)
}

impl Accepted {
    fn add_filter(&mut self, settings: &Settings) {
        for (rule, effect) in filter::effects().filter(|(rule, _)| settings.enforces(*rule)) {
            self.filtered.push(rule);
            self.changes
                .push(Finding::new(rule, "linux.seccomp", effect));
        }
    }

    /// In any namespace but the host's, a scope would only part a process from its own `exec`s
    /// and its pod, each of which is a Landlock domain of its own.
    fn add_scopes(&mut self, facts: &Facts) {
        self.scope_signals = facts.host_namespaces.contains(&Kind::Pid);
        self.scope_abstract_sockets = facts.host_namespaces.contains(&Kind::Network);
        let scopes = [
            (self.scope_signals, "processes"),
            (self.scope_abstract_sockets, "abstract sockets"),
        ];
        for (_, what) in scopes.into_iter().filter(|(applies, _)| *applies) {
            let detail = format!("Landlock puts the host's {what} out of reach");
            self.changes
                .push(Finding::new(Rule::Landlock, "linux.namespaces", detail));
        }
    }
}

/// Fails with the refusals that the operator has not loosened, if there are any.
fn enforced(mut refusals: Vec<Finding>, settings: &Settings) -> Result<(), Vec<Finding>> {
    refusals.retain(|refusal| settings.enforces(refusal.rule));
    if refusals.is_empty() {
        Ok(())
    } else {
        Err(refusals)
    }
}
