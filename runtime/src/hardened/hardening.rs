//! A spec as it runs in the hardened tier, with what confines it beyond the spec.

use oci_spec::runtime::{LinuxNamespaceType as Kind, Spec};
use runtier_container::Confinement;

use super::{file_capabilities, filter, tighten};
use crate::host_rules::Facts;
use crate::model::{Finding, HardenedConfig, Result, Rule};

#[derive(Debug)]
pub struct Hardening {
    pub changes: Vec<Finding>,
    /// The rules of the stacked filter.
    filtered: Vec<Rule>,
    ignores_file_capabilities: bool,
    scope_signals: bool,
    scope_abstract_sockets: bool,
}

impl Hardening {
    pub fn apply(spec: &mut Spec, facts: &Facts, settings: &HardenedConfig) -> Self {
        let bounding = spec.process().as_ref().map(file_capabilities::bounding_of);
        let mut changes = tighten::apply(spec, facts, settings);
        let ignores_file_capabilities = bounding.is_some_and(|before| {
            file_capabilities::keep_programs_working(spec, before, facts, &mut changes)
        });
        let mut hardening = Self {
            changes,
            filtered: Vec::new(),
            ignores_file_capabilities,
            scope_signals: false,
            scope_abstract_sockets: false,
        };
        hardening.add_filter(settings);
        if facts.has_landlock_scopes && settings.enforces(Rule::Landlock) {
            hardening.add_scopes(facts);
        }
        hardening
    }

    /// Adds to what the spec itself asks for.
    pub fn confine(&self, own: Confinement) -> Result<Confinement> {
        Ok(Confinement {
            base_filter: filter::assemble(&self.filtered)?,
            ignores_file_capabilities: self.ignores_file_capabilities,
            scope_signals: self.scope_signals,
            scope_abstract_sockets: self.scope_abstract_sockets,
            ..own
        })
    }

    fn add_filter(&mut self, settings: &HardenedConfig) {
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
