//! The scratch disk: a sparse file with no name, so it goes with the sandbox however that ends.

use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::Path;
use std::process::Command;

use nix::fcntl::{FcntlArg, fcntl};
use runtier_container::Context;
use rustix::fs::fstatvfs;

use crate::host::large_files::{copy_sparse, unnamed_file};
use crate::host::paths::DISKS_DIR;
use crate::model::Tier;
use crate::model::VmConfig;
use crate::model::guest_error::{Error, Result};

/// Not from `PATH`, which is whatever the engine was started with.
const FORMATTERS: [&str; 3] = [
    "/usr/sbin/mkfs.ext4",
    "/sbin/mkfs.ext4",
    "/usr/bin/mkfs.ext4",
];

/// Each file system has a ledger, in which each live disk holds a lock as long as its size in MiB.
/// This is the distance between those locks.
const SLOT: i64 = 1 << 33;

pub struct Disk {
    pub file: File,
    /// The disk counts against the host's total until this is closed.
    pub quota: File,
}

impl Disk {
    /// Empty, or a copy of `contents`.
    pub fn create(config: &VmConfig, mib: u64, contents: Option<&File>) -> Result<Self> {
        let action = || action(config);
        let file = new_file(config).with_action(action)?;
        let quota = reserve(&file, mib, config.max_total_disk_mib).with_action(action)?;
        match contents {
            Some(contents) => copy_sparse(contents, &file),
            None => file.set_len(mib << 20),
        }
        .with_action(action)?;
        if contents.is_none() {
            format(&file)?;
        }
        Ok(Self { file, quota })
    }
}

/// To take the place of one of the same size, under that one's quota.
pub fn copy_of(config: &VmConfig, contents: &File) -> Result<File> {
    let copy = new_file(config).and_then(|file| copy_sparse(contents, &file).map(|()| file));
    Ok(copy.with_action(|| action(config))?)
}

fn new_file(config: &VmConfig) -> io::Result<File> {
    unnamed_file(File::open(config.disk_dir())?.as_fd())
}

fn action(config: &VmConfig) -> String {
    format!("create the scratch disk in {}", config.disk_dir().display())
}

/// Engines do not count these files. So by default all of them together, were they filled, take at
/// most half of what is free now.
fn reserve(disk: &File, mib: u64, max_total_mib: Option<u64>) -> io::Result<File> {
    let system = fstatvfs(disk)?;
    let limit = max_total_mib.unwrap_or(system.f_bavail.saturating_mul(system.f_frsize) >> 21);
    (DirBuilder::new().recursive(true).mode(0o700)).create(DISKS_DIR)?;
    let path = Path::new(DISKS_DIR).join(disk.metadata()?.dev().to_string());
    let ledger = File::options().append(true).create(true).open(path)?;
    ledger.lock()?;

    let range = |slot: i64, length| libc::flock {
        l_type: libc::F_WRLCK.try_into().expect("it is 1"),
        l_whence: 0,
        l_start: slot * SLOT,
        l_len: length,
        l_pid: 0,
    };
    let held = |mut range: libc::flock| {
        fcntl(&ledger, FcntlArg::F_OFD_GETLK(&mut range))?;
        io::Result::Ok((i32::from(range.l_type) != libc::F_UNLCK).then_some(range.l_len))
    };
    let (mut promised, mut free_slot, mut slot) = (0, None, 0);
    // A length of zero reaches to the end.
    while held(range(slot, 0))?.is_some() {
        match held(range(slot, 1))? {
            Some(mib) => promised += mib.unsigned_abs(),
            None => free_slot = Some(slot),
        }
        slot += 1;
    }
    if promised + mib > limit {
        let bound = match max_total_mib {
            Some(_) => "as vm.max_total_disk_mib says",
            None => "half of the free space, unless vm.max_total_disk_mib is set",
        };
        return Err(io::Error::other(format!(
            "{mib} MiB is too much: scratch disks have {promised} MiB already, and may have {limit} MiB together ({bound})"
        )));
    }
    let own = range(free_slot.unwrap_or(slot), mib.cast_signed());
    fcntl(&ledger, FcntlArg::F_OFD_SETLK(&own))?;
    ledger.unlock().map(|()| ledger)
}

fn format(disk: &File) -> Result<()> {
    let formatter = FORMATTERS.into_iter().find(|path| Path::new(path).exists());
    let missing = || {
        Error::CannotCross(
            Tier::Vm,
            "a scratch disk without mkfs.ext4: install e2fsprogs".into(),
        )
    };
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
        .stdin(disk.try_clone().action("duplicate a descriptor")?)
        .output()
        .action("run mkfs.ext4")?;
    if !output.status.success() {
        let reason = String::from_utf8_lossy(&output.stderr).replace('\n', " ");
        return Err(Error::Reported(format!(
            "format the scratch disk: {}",
            reason.trim()
        )));
    }
    Ok(())
}
