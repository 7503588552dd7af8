//! The kernel refuses to start a program whose file asks for a capability beyond the bounding set,
//! as Debian's `ping` asks for `CAP_NET_RAW`. Such programs must still start, and gain nothing.

use oci_spec::runtime::{Capabilities, Capability, LinuxNamespaceType as Kind, Process, Spec};
use runtier_container::spec::SpecExt;

use crate::host_rules::Facts;
use crate::model::{Finding, Rule};

const PING_GROUPS: &str = "net.ipv4.ping_group_range";

/// `before` is the bounding set before the spec was tightened. Returns whether the mounts have to
/// ignore file capabilities.
pub fn keep_programs_working(
    spec: &mut Spec,
    before: Capabilities,
    facts: &Facts,
    changes: &mut Vec<Finding>,
) -> bool {
    let Some(process) = spec.process_mut() else {
        return false;
    };
    let dropped = &before - &bounding_of(process);
    // Without it, a file's capabilities would count.
    if dropped.is_empty() || process.no_new_privileges() != Some(true) {
        return false;
    }
    let (user, mut sets) = (
        process.user().clone(),
        process.capabilities().clone().unwrap_or_default(),
    );
    let mut change = |field, detail| changes.push(Finding::new(Rule::Capabilities, field, detail));
    // A first program that is not root's can keep permitted capabilities only through its file.
    let keeps_bounding =
        user.uid() != 0 && sets.permitted().as_ref().is_some_and(|it| !it.is_empty());
    if keeps_bounding {
        // For root, this would clear the personality at each exec, and so defeat `setarch -R`.
        sets.set_bounding(Some(before));
        process.set_capabilities(Some(sets));
        change(
            "process.capabilities.bounding",
            "stays, since no program can gain from it",
        );
    } else {
        change("root", "is mounted nosuid, as is all below it");
    }

    // `ping` then needs ICMP sockets, which most engines allow by themselves.
    let has_own_ids = facts.is_rootless || !facts.host_namespaces.contains(&Kind::User);
    let groups = if !has_own_ids {
        "0 2147483647".to_owned()
    } else if spec.creates_namespace(Kind::Network) {
        format!("{0} {0}", user.gid())
    } else {
        return !keeps_bounding;
    };
    let is_wanted =
        dropped.contains(&Capability::NetRaw) && !facts.host_namespaces.contains(&Kind::Network);
    if let Some(linux) = spec.linux_mut().as_mut().filter(|_| is_wanted) {
        let sysctls = linux.sysctl_mut().get_or_insert_default();
        if !sysctls
            .keys()
            .any(|key| key.replace('/', ".") == PING_GROUPS)
        {
            sysctls.insert(PING_GROUPS.into(), groups);
            change(
                "linux.sysctl",
                "allows ICMP echo sockets, in place of CAP_NET_RAW",
            );
        }
    }
    !keeps_bounding
}

pub fn bounding_of(process: &Process) -> Capabilities {
    let sets = process.capabilities().as_ref();
    sets.and_then(|it| it.bounding().clone())
        .unwrap_or_default()
}
