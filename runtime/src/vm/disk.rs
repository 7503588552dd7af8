//! The scratch disk: a sparse file with no name, so it goes with the VMM however that ends.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

use runtier_container::Context;
use rustix::fs::{Mode, OFlags, open};

use super::error::{Error, Result};

const DEFAULT_FOLDER: &str = "/var/tmp";
/// Not from `PATH`, which is whatever the engine was started with.
const FORMATTERS: [&str; 3] = [
    "/usr/sbin/mkfs.ext4",
    "/sbin/mkfs.ext4",
    "/usr/bin/mkfs.ext4",
];

pub fn create(folder: Option<&Path>, mib: u64) -> Result<OwnedFd> {
    let folder = folder.unwrap_or(DEFAULT_FOLDER.as_ref());
    let action = || format!("create the scratch disk in {}", folder.display());
    let flags = OFlags::TMPFILE | OFlags::RDWR | OFlags::EXCL | OFlags::CLOEXEC;
    let disk = File::from(open(folder, flags, Mode::RUSR | Mode::WUSR).with_action(action)?);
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
