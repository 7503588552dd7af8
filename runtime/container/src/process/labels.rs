//! AppArmor profiles and SELinux labels.

use std::io::Write;
use std::path::Path;

use oci_spec::runtime::{Linux, Process, Spec};
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use crate::rootfs::open_procfs;
use crate::spec::SpecExt;
use crate::{Context, Error, Result};

pub fn apparmor_is_enabled() -> bool {
    libcontainer::apparmor::is_enabled().unwrap_or(false)
}

pub fn selinux_is_enabled() -> bool {
    Path::new("/sys/fs/selinux/enforce").exists()
}

fn apparmor_profile(process: &Process) -> Option<&str> {
    // "unconfined" asks for no restriction, so a host without AppArmor already meets it.
    process
        .apparmor_profile()
        .as_deref()
        .filter(|name| *name != "unconfined" || apparmor_is_enabled())
}

/// A label that the host cannot apply is an error, never ignored.
pub(crate) fn check_available(spec: &Spec, process: &Process) -> Result<()> {
    if let Some(profile) = apparmor_profile(process)
        && !apparmor_is_enabled()
    {
        return Err(Error::Spec(format!(
            "apparmorProfile {profile:?} is set, but AppArmor is not enabled on this host"
        )));
    }
    let labelled =
        process.selinux_label().is_some() || spec.linux_field(Linux::mount_label).is_some();
    if labelled && !selinux_is_enabled() {
        return Err(Error::Spec(
            "selinux label is specified in config, but selinux is disabled or not supported".into(),
        ));
    }
    Ok(())
}

/// Sets the labels that the next `execve` takes on. /proc must still be the host's.
pub(crate) fn apply(process: &Process) -> Result<()> {
    if let Some(profile) = apparmor_profile(process) {
        write_attribute("apparmor/exec", &format!("exec {profile}")).map_err(|error| {
            Error::Reported(format!(
                "unable to apply apparmor profile {profile:?}: {error}"
            ))
        })?;
    }
    process
        .selinux_label()
        .iter()
        .try_for_each(|label| write_attribute("exec", label))
}

fn write_attribute(name: &str, value: &str) -> Result<()> {
    // A mount over the file would swallow the label (CVE-2019-19921, CVE-2025-52881).
    let resolve = ResolveFlags::BENEATH | ResolveFlags::NO_XDEV;
    let path = format!("thread-self/attr/{name}");
    let file = openat2(
        open_procfs()?,
        &path,
        OFlags::WRONLY | OFlags::CLOEXEC,
        Mode::empty(),
        resolve,
    )
    .with_action(|| format!("open /proc/{path}"))?;
    std::fs::File::from(file)
        .write_all(value.as_bytes())
        .with_action(|| format!("write /proc/{path}"))
}
