//! Judges the namespaces that a container shares with the host.

use oci_spec::runtime::{Linux, LinuxNamespaceType as Kind, Spec};
use runtier_container::namespaces::spec_name_of;
use runtier_container::spec::SpecExt;

use crate::model::{Finding, Rule};

pub fn host_namespaces(spec: &Spec, shared: &[Kind]) -> Vec<Finding> {
    let rules = [
        (Kind::Pid, Rule::HostPid),
        (Kind::Ipc, Rule::HostIpc),
        (Kind::Network, Rule::HostNetwork),
        (Kind::Uts, Rule::HostUts),
        (Kind::Mount, Rule::HostMount),
    ];
    let refusal = |(kind, rule)| {
        let detail = if shared.contains(&kind) {
            format!("shares the host's {} namespace", spec_name_of(kind))
        } else if kind == Kind::Mount && !spec.creates_namespace(kind) {
            // A copy of the host's is as good as the host's, and the sources would be looked up in it.
            "joins an existing mount namespace".into()
        } else {
            return None;
        };
        Some(Finding::new(rule, namespace_field(spec, kind), detail))
    };
    rules.into_iter().filter_map(refusal).collect()
}

fn namespace_field(spec: &Spec, kind: Kind) -> String {
    let listed = spec.linux_list(Linux::namespaces);
    match listed.iter().position(|entry| entry.typ() == kind) {
        Some(index) => format!("linux.namespaces[{index}].path"),
        None => "linux.namespaces".into(),
    }
}

pub fn user_namespace(spec: &Spec, shared: &[Kind]) -> Option<Finding> {
    if shared.contains(&Kind::User) {
        let field = namespace_field(spec, Kind::User);
        let detail = "shares the host's user namespace";
        return Some(Finding::new(Rule::RequireUserNamespace, field, detail));
    }
    let maps = [
        ("uid", spec.linux_list(Linux::uid_mappings)),
        ("gid", spec.linux_list(Linux::gid_mappings)),
    ];
    let (kind, _) = maps
        .into_iter()
        .find(|(_, map)| map.iter().any(|range| range.host_id() == 0))?;
    Some(maps_host_root(kind))
}

/// `kind` is "uid" or "gid".
pub fn maps_host_root(kind: &str) -> Finding {
    let field = format!("linux.{kind}Mappings");
    Finding::new(Rule::RequireUserNamespace, field, "maps the host's root")
}
