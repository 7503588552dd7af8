//! The scratch disk: a sparse file with no name, so it goes with the VMM however that ends.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

use runtier_container::Context;
use rustix::fs::{Mode, OFlags, open};

use super::error::{Error, Result};
use super::files::copy_sparse;
use crate::config::VmConfig;

const DEFAULT_FOLDER: &str = "/var/tmp";
/// Not from `PATH`, which is whatever the engine was started with.
const FORMATTERS: [&str; 3] = [
    "/usr/sbin/mkfs.ext4",
    "/sbin/mkfs.ext4",
    "/usr/bin/mkfs.ext4",
];

/// Empty, or a copy of `contents`.
pub fn create(config: &VmConfig, mib: u64, contents: Option<&File>) -> Result<OwnedFd> {
    let folder = config
        .disk_dir
        .as_deref()
        .unwrap_or(DEFAULT_FOLDER.as_ref());
    let action = || format!("create the scratch disk in {}", folder.display());
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::EXCL | OFlags::CLOEXEC;
    let disk = File::from(open(folder, flags, Mode::RUSR | Mode::WUSR).with_action(action)?);
    if let Some(contents) = contents {
        copy_sparse(contents, &disk).with_action(action)?;
        return Ok(disk.into());
    }
    disk.set_len(mib << 20).with_action(action)?;

    let formatter = FORMATTERS.into_iter().find(|path| Path::new(path).exists());
    let missing =
        || Error::CannotCross("a scratch disk without mkfs.ext4: install e2fsprogs".into());
    // Nothing on it outlives the guest, so it needs no journal, and its holes already read as zeroes.
    let output = Command::new(formatter.ok_or_else(missing)?)
        .env_clear()
        .args([
            "-qF",
            "-m0",
            "-T",
            "default",
            "-O",
            "^has_journal,^resize_inode",
        ])
        .args(["-E", "lazy_itable_init,nodiscard", "/proc/self/fd/0"])
        .stdin(disk.try_clone().with_action(action)?)
        .output()
        .action("run mkfs.ext4")?;
    if !output.status.success() {
        let reason = String::from_utf8_lossy(&output.stderr).replace('\n', " ");
        return Err(Error::Reported(format!("{}: {}", action(), reason.trim())));
    }
    Ok(disk.into())
}
