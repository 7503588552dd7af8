//! The devices that containers bind from: the host's share and the scratch disk.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use runtier_protocol::{DISK, SHARE, SHARE_TAG};
use rustix::fs::{Mode, OFlags, chmod, open};
use rustix::io::Errno;

use crate::volumes::mount_new;

const CATCH_UP: &str = "/sys/module/fuse/parameters/catch_up";
const DISK_DEVICE: &str = "/dev/vda";

/// Has `guest-kernel/share` follow the host's clock and files, once there is a share.
pub fn catch_up() -> Result<()> {
    if !Path::new(SHARE).exists() {
        return Ok(());
    }
    ensure!(
        Path::new(CATCH_UP).exists(),
        "the guest's kernel lacks runtier's additions: use the one from this release"
    );
    fs::write(CATCH_UP, "1").context("follow the host's files")
}

/// Unless they have been mounted.
pub fn mount_devices() -> Result<()> {
    if Path::new(SHARE).exists() {
        return Ok(());
    }
    mount_new(SHARE_TAG, "virtiofs", SHARE, "")?;
    catch_up()?;
    if Path::new(DISK_DEVICE).exists() {
        // Freed blocks go back to the host, and the inode tables are holes that need no zeroing.
        mount_new(DISK_DEVICE, "ext4", DISK, "discard,noinit_itable")?;
        let _ = fs::remove_dir(Path::new(DISK).join("lost+found"));
        chmod(DISK, Mode::from_raw_mode(0o1777)).context("open the scratch disk to all")?;
    }
    Ok(())
}

/// Entering a folder of the share mounts it. Done in each container's namespace instead, that would
/// give each a superblock of its own, with separate locks, sockets and cached pages.
pub fn enter(path: &Path) -> Result<()> {
    let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC;
    match open(path, flags, Mode::empty()) {
        Ok(_) | Err(Errno::NOTDIR) => Ok(()),
        Err(errno) => Err(errno).with_context(|| format!("open {}", path.display())),
    }
}
