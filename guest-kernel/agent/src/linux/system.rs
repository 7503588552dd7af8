//! The guest's own mounts and processors.

use std::fs;

use anyhow::{Context, Result};
use oci_spec::runtime::Spec;
use runtier_container::cgroup::{CGROUP_ROOT, Cgroup, Placement, keep_usual_device_filters};
use rustix::mount::mount_move;
use rustix::process::{chdir, chroot};

use crate::volumes::mount_new;

/// Leaves the initramfs, and mounts what starting a container takes.
pub fn prepare() -> Result<()> {
    // pivot_root refuses to move the initramfs, so containers need a real mount to start from.
    mount_new("tmpfs", "tmpfs", "/root", "mode=755")?;
    chdir("/root")
        .and_then(|()| mount_move(".", "/"))
        .and_then(|()| chroot("."))
        .context("leave the initramfs")?;
    mount_new("dev", "devtmpfs", "/dev", "")?;
    mount_new("proc", "proc", "/proc", "")?;
    mount_new("sysfs", "sysfs", "/sys", "")?;
    mount_new("cgroup", "cgroup2", CGROUP_ROOT, "nsdelegate")
}

/// Linux rewrites its own code for the first cgroup with each controller, and for the first device
/// filter. With this empty one, a template has done that for all of its clones.
pub fn prepare_cgroups() -> Result<()> {
    keep_usual_device_filters()?;
    let mut spec = Spec::default();
    let cgroup = Cgroup::plan(spec.set_linux(None), "unused", Placement::default())?;
    cgroup.create()?;
    Ok(cgroup.restrict_devices(&[])?)
}

pub fn memory_mib() -> u64 {
    let system = rustix::system::sysinfo();
    (system.totalram * u64::from(system.mem_unit)) >> 20
}

pub fn start_cpus(count: u8) -> Result<()> {
    (1..count).try_for_each(|cpu| {
        fs::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), "1")
            .with_context(|| format!("start vCPU {cpu}"))
    })
}
