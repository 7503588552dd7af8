//! The guest's own mounts and processors.

use std::ffi::CStr;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use runtier_container::cgroup::CGROUP_ROOT;
use runtier_protocol::{DISK, SHARE};
use rustix::fs::{Mode, OFlags, chmod, open};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount, mount_move};
use rustix::process::{chdir, chroot};

/// The name of the VMM's virtio-fs device.
const SHARE_TAG: &str = "share";
const DISK_DEVICE: &str = "/dev/vda";

/// Leaves the initramfs, and mounts what starting a container takes.
pub fn prepare() -> Result<()> {
    // pivot_root refuses to move the initramfs, so containers need a real mount to start from.
    mount_new("tmpfs", "tmpfs", "/root", c"mode=755")?;
    chdir("/root")
        .and_then(|()| mount_move(".", "/"))
        .and_then(|()| chroot("."))
        .context("leave the initramfs")?;
    mount_new("dev", "devtmpfs", "/dev", c"")?;
    mount_new("proc", "proc", "/proc", c"")?;
    mount_new("sysfs", "sysfs", "/sys", c"")?;
    mount_new("cgroup", "cgroup2", CGROUP_ROOT, c"nsdelegate")
}

/// Makes the host's `sources` ready to be bound.
pub fn reach_sources(sources: &[String]) -> Result<()> {
    if !Path::new(SHARE).exists() {
        mount_new(SHARE_TAG, "virtiofs", SHARE, c"")?;
        if Path::new(DISK_DEVICE).exists() {
            // Freed blocks go back to the host, and the inode tables are holes that need no zeroing.
            mount_new(DISK_DEVICE, "ext4", DISK, c"discard,noinit_itable")?;
            let _ = fs::remove_dir(Path::new(DISK).join("lost+found"));
            chmod(DISK, Mode::from_raw_mode(0o1777)).context("open the scratch disk to all")?;
        }
    }
    for name in sources {
        // Entering a folder mounts it. Done in each container's namespace instead, that would give
        // each a superblock of its own, with separate locks, sockets and cached pages.
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
        match open(Path::new(SHARE).join(name), flags, Mode::empty()) {
            Ok(_) | Err(Errno::NOTDIR) => {}
            Err(errno) => return Err(errno).with_context(|| format!("open {SHARE}/{name}")),
        }
    }
    Ok(())
}

pub fn start_cpus(count: u8) -> Result<()> {
    (1..count).try_for_each(|cpu| {
        fs::write(format!("/sys/devices/system/cpu/cpu{cpu}/online"), "1")
            .with_context(|| format!("start vCPU {cpu}"))
    })
}

fn mount_new(source: &str, kind: &str, target: &str, options: &CStr) -> Result<()> {
    fs::create_dir_all(target)
        .and_then(|()| Ok(mount(source, target, kind, MountFlags::empty(), options)?))
        .with_context(|| format!("mount {kind} on {target}"))
}
