//! Keeps the image that a folder has until CRIU has written the next one whole.
//!
//! CRIU has to write in place, since a lazy restore reads there before the dump has ended. So the
//! earlier files move to a folder inside, whose name tells how far a command got that was killed.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, DirEntry, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use runtier_container::Context;

use crate::model::Result;

/// Only a whole image has it.
pub const RECORD: &str = "runtier.json";
/// It has some of the earlier files, and the image's folder the rest.
const MOVING: &str = ".runtier-moving";
/// It has all of them.
const ASIDE: &str = ".runtier-earlier";
const DISCARDED: &str = ".runtier-discarded";
/// The link to a pre-dump.
const PARENT: &str = "parent";
/// In [`ASIDE`]: the new image will have its record before its pages have been served.
const LAZY: &str = "lazy";
/// What CRIU begins a file with: most, the inventory, and a cache.
const MAGICS: [u32; 3] = [0x5456_4319, 0x5831_3116, 0x5510_5940];
/// The files that have none of them are called so, with a dash and a number.
const RAW: &str = "pages tmpfs tmpfs-dev ifaddr route route6 rule iptables ip6tables nftables";

/// Dropping it brings the earlier image back, unless a new one is whole.
pub struct EarlierImage {
    dir: PathBuf,
    lock: File,
}

impl EarlierImage {
    pub fn set_aside(dir: &Path, is_lazy: bool) -> runtier_container::Result<Self> {
        let move_all = || {
            let earlier = Self::lock(dir)?;
            earlier.settle()?;
            let moving = dir.join(MOVING);
            DirBuilder::new().mode(0o700).create(&moving)?;
            for name in parts_in(dir)? {
                fs::rename(dir.join(&name), moving.join(name))?;
            }
            if is_lazy {
                File::create(moving.join(LAZY))?;
            }
            fs::rename(moving, dir.join(ASIDE)).map(|()| earlier)
        };
        move_all().with_action(|| format!("set aside the images in {}", dir.display()))
    }

    /// Before a restore, in case the last `checkpoint` there was killed.
    pub fn recover(dir: &Path) -> Result<()> {
        let has = |name| dir.join(name).exists();
        // A lazy restore is meant to begin while the dump has the lock.
        let is_abandoned = || File::open(dir).is_ok_and(|it| it.try_lock().is_ok());
        if (has(ASIDE) || has(MOVING)) && (!has(RECORD) || is_lazy(dir) && is_abandoned()) {
            (Self::lock(dir).and_then(|it| it.settle()))
                .with_action(|| format!("put back the images in {}", dir.display()))?;
        }
        Ok(())
    }

    /// For a pre-dump or a lazy one, where no record shows that it is whole.
    pub fn discard(&self) -> io::Result<()> {
        fs::rename(self.dir.join(ASIDE), self.dir.join(DISCARDED))
    }

    fn lock(dir: &Path) -> io::Result<Self> {
        let (lock, dir) = (File::open(dir)?, dir.into());
        lock.lock().map(|()| Self { dir, lock })
    }

    fn settle(&self) -> io::Result<()> {
        let [record, moving, aside] = [RECORD, MOVING, ASIDE].map(|it| self.dir.join(it));
        if aside.exists() && record.exists() && !is_lazy(&self.dir) {
            self.discard()?;
        } else if aside.exists() {
            (parts_in(&self.dir)?.iter()).try_for_each(|it| fs::remove_file(self.dir.join(it)))?;
            fs::rename(aside, &moving)?;
        }
        if moving.exists() {
            for name in parts_in(&moving)?.iter().rev() {
                fs::rename(moving.join(name), self.dir.join(name))?;
            }
            fs::remove_dir_all(moving)?;
        }
        match fs::remove_dir_all(self.dir.join(DISCARDED)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            other => other,
        }
    }
}

/// CRIU has to hold the lock too, since it goes on writing for a while if we are killed.
impl AsFd for EarlierImage {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.lock.as_fd()
    }
}

impl Drop for EarlierImage {
    fn drop(&mut self) {
        if let Err(error) = self.settle() {
            log::warn!("put the images in {} in order: {error}", self.dir.display());
        }
    }
}

fn is_lazy(dir: &Path) -> bool {
    dir.join(ASIDE).join(LAZY).exists()
}

/// The folder may have files of its owner's too, such as a disk's image.
pub fn is_image(entry: &DirEntry) -> io::Result<bool> {
    let name = entry.file_name();
    let name = name.to_str().and_then(|it| it.strip_suffix(".img"));
    let Some(name) = name.filter(|_| entry.file_type().is_ok_and(|it| it.is_file())) else {
        return Ok(false);
    };
    let is_raw = |(kind, number): (&str, &str)| {
        RAW.split(' ').any(|it| it == kind) && number.parse::<u32>().is_ok()
    };
    let mut start = [0; 4];
    let is_empty = File::open(entry.path())?.read_at(&mut start, 0)? == 0;
    Ok(is_empty
        || MAGICS.contains(&u32::from_ne_bytes(start))
        || (name.trim_end_matches(".tar.gz").rsplit_once('-')).is_some_and(is_raw))
}

/// The record comes first.
fn parts_in(dir: &Path) -> io::Result<Vec<OsString>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        let name = entry.file_name();
        if name == RECORD || name == PARENT && entry.file_type()?.is_symlink() || is_image(&entry)?
        {
            names.push(name);
        }
    }
    names.sort_by_key(|it| it != RECORD);
    Ok(names)
}
