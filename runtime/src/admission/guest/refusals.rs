//! Requests that make sense only on the host's kernel.

use oci_spec::runtime::{Linux, LinuxNamespaceType as Kind, Spec};
use runtier_container::namespaces::spec_name_of;
use runtier_container::spec::SpecExt;
use runtier_container::{Confinement, Io};

use crate::admission::place::Role;
use crate::host_rules::is_host_namespace;
use crate::model::guest_error::{Result, refuse};
use crate::model::{CreateOptions, Tier};

pub fn check_options(tier: Tier, options: &CreateOptions, confinement: &Confinement) -> Result<()> {
    if options.no_pivot {
        return refuse(tier, "--no-pivot: the guest's jail needs pivot_root");
    }
    if options.notify {
        return refuse(
            tier,
            "systemd's NOTIFY_SOCKET: a guest cannot reach the host's sockets",
        );
    }
    if confinement.filters.iter().any(|filter| filter.notifies()) {
        return refuse(tier, "seccomp notification (SCMP_ACT_NOTIFY)");
    }
    check_io(tier, &options.io)
}

pub fn check_io(tier: Tier, io: &Io) -> Result<()> {
    match io.preserved {
        0 => Ok(()),
        _ => refuse(
            tier,
            "the host's descriptors (--preserve-fds or LISTEN_FDS)",
        ),
    }
}

pub fn check_spec(tier: Tier, spec: &Spec, role: &Role) -> Result<()> {
    if let Some(kind) = (tier.lacks_namespaces().iter()).find(|it| spec.namespace(**it).is_some()) {
        let name = spec_name_of(*kind);
        return refuse(tier, format!("a {name} namespace in linux.namespaces"));
    }
    // Leaving out any other asks for no view of the host, so the guest's own serves.
    for kind in [Kind::Pid, Kind::Network, Kind::Ipc, Kind::Uts, Kind::Mount] {
        if spec.namespace(kind).is_none() {
            return refuse(tier, format!("the host's {} namespace", spec_name_of(kind)));
        }
    }
    for entry in spec.linux_list(Linux::namespaces) {
        let (kind, Some(path)) = (entry.typ(), entry.path()) else {
            continue;
        };
        // Engines make these before a pod's sandbox. The guest needs the maps to make its own.
        let has_maps = [Linux::uid_mappings, Linux::gid_mappings].map(|map| spec.linux_list(map));
        let has_maps = has_maps.iter().all(|map| !map.is_empty());
        let is_pods = matches!(role, Role::Sandbox)
            && (matches!(kind, Kind::Ipc | Kind::Uts) || kind == Kind::User && has_maps);
        if kind != Kind::Network && !is_pods {
            return refuse(
                tier,
                format!("the {} namespace at {path:?}", spec_name_of(kind)),
            );
        }
        if is_host_namespace(path, kind)? {
            return refuse(tier, format!("the host's {} namespace", spec_name_of(kind)));
        }
    }
    let mut interfaces = spec.linux_field(Linux::net_devices).into_iter().flatten();
    if let Some((name, _)) = interfaces.next() {
        return refuse(
            tier,
            format!("the host's interface {name:?} (linux.netDevices)"),
        );
    }
    Ok(())
}
