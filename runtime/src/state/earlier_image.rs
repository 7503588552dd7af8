//! Keeps the image that a folder has until CRIU has written the next one whole.
//!
//! CRIU has to write in place, since a lazy restore reads there before the dump has ended. So the
//! earlier files move to a folder inside, whose name tells how far a command got that was killed.

use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::DirBuilderExt;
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

/// Dropping it brings the earlier image back, unless a new one is whole.
pub struct EarlierImage {
    dir: PathBuf,
    lock: File,
}

impl EarlierImage {
    pub fn set_aside(dir: &Path) -> runtier_container::Result<Self> {
        let move_all = || {
            let earlier = Self::lock(dir)?;
            earlier.settle()?;
            let moving = dir.join(MOVING);
            DirBuilder::new().mode(0o700).create(&moving)?;
            for name in parts_in(dir)? {
                fs::rename(dir.join(&name), moving.join(name))?;
            }
            fs::rename(moving, dir.join(ASIDE)).map(|()| earlier)
        };
        move_all().with_action(|| format!("set aside the images in {}", dir.display()))
    }

    /// Before a restore, in case the last `checkpoint` there was killed.
    pub fn recover(dir: &Path) -> Result<()> {
        let has = |name| dir.join(name).exists();
        if !has(RECORD) && (has(ASIDE) || has(MOVING)) {
            (Self::lock(dir).and_then(|it| it.settle()))
                .with_action(|| format!("put back the images in {}", dir.display()))?;
        }
        Ok(())
    }

    /// For a pre-dump, which has no record to show that it is whole.
    pub fn discard(&self) -> io::Result<()> {
        fs::rename(self.dir.join(ASIDE), self.dir.join(DISCARDED))
    }

    fn lock(dir: &Path) -> io::Result<Self> {
        let (lock, dir) = (File::open(dir)?, dir.into());
        lock.lock().map(|()| Self { dir, lock })
    }

    fn settle(&self) -> io::Result<()> {
        let [record, moving, aside] = [RECORD, MOVING, ASIDE].map(|it| self.dir.join(it));
        if aside.exists() && record.exists() {
            self.discard()?;
        } else if aside.exists() {
            (parts_in(&self.dir)?.iter()).try_for_each(|it| fs::remove_file(self.dir.join(it)))?;
            fs::rename(aside, &moving)?;
        }
        if moving.exists() {
            for name in parts_in(&moving)?.iter().rev() {
                fs::rename(moving.join(name), self.dir.join(name))?;
            }
            fs::remove_dir(moving)?;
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

/// The record comes first.
fn parts_in(dir: &Path) -> io::Result<Vec<OsString>> {
    let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.retain(|it| it == RECORD || it == PARENT || it.as_encoded_bytes().ends_with(b".img"));
    names.sort_by_key(|it| it != RECORD);
    Ok(names)
}
