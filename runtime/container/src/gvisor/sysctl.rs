//! `linux.sysctl`, of which gVisor has few.

use std::fs::File;
use std::io::{ErrorKind, Write};

use oci_spec::runtime::{Linux, Spec};

use crate::rootfs::sysctl_path;
use crate::spec::SpecExt;
use crate::{Context, Error, Result};

/// Engines set these for every container, to allow what gVisor allows anyway.
const ALWAYS_OPEN: [&str; 2] = [
    "net/ipv4/ping_group_range",
    "net/ipv4/ip_unprivileged_port_start",
];

pub fn write_all(spec: &Spec) -> Result<()> {
    for (key, value) in spec.linux_field(Linux::sysctl).into_iter().flatten() {
        let path = sysctl_path(key);
        match File::options()
            .write(true)
            .open(format!("/proc/sys/{path}"))
        {
            Err(_) if ALWAYS_OPEN.contains(&path.as_str()) => {}
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(Error::Refused(format!("gVisor has no sysctl {key}")));
            }
            opened => (opened.and_then(|mut file| file.write_all(value.as_bytes())))
                .with_action(|| format!("set sysctl {key}"))?,
        }
    }
    Ok(())
}
