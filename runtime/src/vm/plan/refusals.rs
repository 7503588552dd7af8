//! Requests that make sense only on the host's kernel.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use oci_spec::runtime::{Linux, LinuxNamespaceType as Kind, Spec};
use runtier_container::spec::SpecExt;
use runtier_container::{Confinement, Io};

use crate::CreateOptions;
use crate::vm::error::{Result, refuse};

const NAMESPACES: [(Kind, &str); 8] = [
    (Kind::Pid, "pid"),
    (Kind::Network, "network"),
    (Kind::Ipc, "ipc"),
    (Kind::Uts, "uts"),
    (Kind::Mount, "mount"),
    (Kind::User, "user"),
    (Kind::Cgroup, "cgroup"),
    (Kind::Time, "time"),
];

pub fn check_options(options: &CreateOptions, confinement: &Confinement) -> Result<()> {
    if !rustix::process::geteuid().is_root() {
        return refuse("a guest to a user other than root");
    }
    if options.no_pivot {
        return refuse("--no-pivot: the VMM's jail needs pivot_root");
    }
    if options.notify {
        return refuse("systemd's NOTIFY_SOCKET: a guest cannot reach the host's sockets");
    }
    if confinement.filters.iter().any(|filter| filter.notifies()) {
        return refuse("seccomp notification (SCMP_ACT_NOTIFY)");
    }
    check_io(&options.io)
}

pub fn check_io(io: &Io) -> Result<()> {
    match io.preserved {
        0 => Ok(()),
        _ => refuse("the host's descriptors (--preserve-fds or LISTEN_FDS)"),
    }
}

pub fn check_spec(spec: &Spec) -> Result<()> {
    for (kind, name) in NAMESPACES {
        let shared_with_host = match spec.namespace(kind).map(|entry| entry.path().as_ref()) {
            // Leaving these out asks for no view of the host, so the guest's own serve.
            None => !matches!(kind, Kind::User | Kind::Cgroup | Kind::Time),
            Some(None) => false,
            Some(Some(path)) if kind == Kind::Network => is_hosts_network(path),
            Some(Some(path)) => return refuse(format!("the {name} namespace at {path:?}")),
        };
        if shared_with_host {
            return refuse(format!("the host's {name} namespace"));
        }
    }
    let mut interfaces = spec.linux_field(Linux::net_devices).into_iter().flatten();
    if let Some((name, _)) = interfaces.next() {
        return refuse(format!("the host's interface {name:?} (linux.netDevices)"));
    }
    Ok(())
}

fn is_hosts_network(path: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let hosts = ["/proc/self/ns/net", "/proc/1/ns/net"].map(|own| identity(Path::new(own)));
    identity(path).is_some_and(|named| hosts.contains(&Some(named)))
}
