//! One folder of a tree that is not to be trusted.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use rustix::fs::{
    AtFlags, Dir, FileType, Mode, OFlags, ResolveFlags, Stat, fstat, openat2, readlinkat, statat,
};
use rustix::io::{Errno, Result};

const STRICTLY: ResolveFlags =
    (ResolveFlags::BENEATH.union(ResolveFlags::NO_SYMLINKS)).union(ResolveFlags::NO_XDEV);

pub struct Folder(OwnedFd);

impl Folder {
    /// An empty `path` is `top` itself.
    pub fn open(top: impl AsFd, path: &Path) -> Result<Self> {
        let flags = OFlags::DIRECTORY | OFlags::NOATIME | OFlags::CLOEXEC;
        openat2(
            top,
            Path::new(".").join(path),
            flags,
            Mode::empty(),
            STRICTLY,
        )
        .map(Self)
    }

    /// `None` if no folder is there.
    pub fn find(top: impl AsFd, path: &Path) -> Result<Option<Self>> {
        match Self::open(top, path) {
            Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => Ok(None),
            other => other.map(Some),
        }
    }

    /// In order.
    pub fn names(&self) -> Result<Vec<OsString>> {
        let mut names = Vec::new();
        for entry in Dir::read_from(&self.0)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            names.extend((name != "." && name != "..").then(|| name.to_owned()));
        }
        names.sort_unstable();
        Ok(names)
    }

    pub fn status(&self, name: &OsStr) -> Result<Option<Stat>> {
        match statat(&self.0, name, AtFlags::SYMLINK_NOFOLLOW) {
            Err(Errno::NOENT) => Ok(None),
            other => other.map(Some),
        }
    }

    /// The mount must be `nodev`, since the name may have passed to a device.
    pub fn file(&self, name: &OsStr) -> io::Result<(File, Stat)> {
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::NOATIME | OFlags::CLOEXEC;
        let file = openat2(&self.0, name, flags, Mode::empty(), STRICTLY)?;
        let status = fstat(&file)?;
        if kind_of(&status) != FileType::RegularFile {
            return Err(Errno::STALE.into());
        }
        Ok((file.into(), status))
    }

    pub fn new_file(&self, name: &OsStr) -> Result<File> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        openat2(&self.0, name, flags, Mode::RUSR | Mode::WUSR, STRICTLY).map(File::from)
    }

    pub fn target(&self, name: &OsStr) -> Result<OsString> {
        readlinkat(&self.0, name, Vec::new()).map(|it| OsString::from_vec(it.into_bytes()))
    }
}

impl AsFd for Folder {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn kind_of(status: &Stat) -> FileType {
    FileType::from_raw_mode(status.st_mode)
}

/// A whiteout is none. An engine in the guest makes those.
pub fn is_device(status: &Stat) -> bool {
    let kind = kind_of(status);
    kind.is_block_device() || kind.is_char_device() && status.st_rdev != 0
}

/// The folder that holds `path`, and its name there.
pub fn parent_of(top: impl AsFd, path: &Path) -> Result<(Folder, &OsStr)> {
    let (parent, name) = path.parent().zip(path.file_name()).ok_or(Errno::INVAL)?;
    Ok((Folder::open(top, parent)?, name))
}

/// Says where `error` happened. The workload chose the path, so it is escaped and cut short.
pub fn at(path: &Path, error: impl Into<io::Error>) -> io::Error {
    let (error, path) = (error.into(), format!("/{}", path.display()));
    let (path, cause) = (
        path.escape_debug().to_string(),
        runtier_container::describe(&error),
    );
    io::Error::new(error.kind(), format!("{path:.200}: {cause}"))
}
