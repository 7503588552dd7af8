//! The guest's own mounts and settings.

use std::ffi::CStr;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use runtier_container::cgroup::CGROUP_ROOT;
use runtier_protocol::SHARE;
use rustix::fs::{Mode, OFlags, open};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount, mount_move};
use rustix::process::{Resource, Rlimit, chdir, chroot, setrlimit};

/// The name of the VMM's virtio-fs device.
const SHARE_TAG: &str = "share";
/// The kernel's ceiling for `fs.nr_open`, so that any limit that a host allows is allowed here.
const MAX_OPEN_FILES: &str = "2147483584";
const OWN_OPEN_FILES: u64 = 1 << 20;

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
    mount_new("cgroup", "cgroup2", CGROUP_ROOT, c"nsdelegate")?;

    // By default one mapping may not exceed the RAM, which here is barely more than the limit.
    fs::write("/proc/sys/vm/overcommit_memory", "1").context("allow overcommit")?;
    fs::write("/proc/sys/fs/nr_open", MAX_OPEN_FILES).context("raise fs.nr_open")?;
    let limit = Rlimit {
        current: Some(OWN_OPEN_FILES),
        maximum: Some(OWN_OPEN_FILES),
    };
    setrlimit(Resource::Nofile, limit).context("raise the limit on open files")
}

/// Makes the host's `sources` ready to be bound.
pub fn reach_sources(sources: &[String]) -> Result<()> {
    if !Path::new(SHARE).exists() {
        mount_new(SHARE_TAG, "virtiofs", SHARE, c"")?;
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

fn mount_new(source: &str, kind: &str, target: &str, options: &CStr) -> Result<()> {
    fs::create_dir_all(target)
        .and_then(|()| Ok(mount(source, target, kind, MountFlags::empty(), options)?))
        .with_context(|| format!("mount {kind} on {target}"))
}
