//! Paths inside a root that is not to be trusted.

use std::ffi::OsStr;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use rustix::fs::{
    AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags, mkdirat, mknodat, open, openat2,
    readlinkat, statx,
};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

use crate::{Context, Result};

/// The kernel's own limit on links in one path.
const MAX_LINKS: u32 = 40;
/// A lookup through `..` is refused whenever any mount or rename on the host races with it.
const MAX_RACES: u32 = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Node {
    Directory,
    File,
}

/// A directory that symbolic links and `..` cannot lead out of.
#[derive(Debug)]
pub struct Root(OwnedFd);

impl Root {
    pub fn open(path: &Path) -> Result<Self> {
        open(
            path,
            OFlags::PATH | OFlags::DIRECTORY | OFlags::CLOEXEC,
            Mode::empty(),
        )
        .map(Self)
        .with_action(|| format!("open {}", path.display()))
    }

    /// The uppermost mount on `directory`. Its path could by now lead elsewhere, so this goes by
    /// `..`, which at a root stays where it is and then enters what is mounted there.
    pub(super) fn mounted_on(directory: OwnedFd) -> Result<OwnedFd> {
        Self(directory).find(Path::new(".."))
    }

    /// Whether `file` is this very directory, on this very mount.
    pub(crate) fn is(&self, file: impl AsFd) -> Result<bool> {
        let identity = |fd: BorrowedFd<'_>| {
            statx(
                fd,
                "",
                AtFlags::EMPTY_PATH,
                StatxFlags::INO | StatxFlags::MNT_ID,
            )
            .map(|stat| (stat.stx_mnt_id, stat.stx_ino))
            .action("inspect a mount point")
        };
        Ok(identity(self.as_fd())? == identity(file.as_fd())?)
    }

    /// An `O_PATH` descriptor for `path`.
    pub fn find(&self, path: &Path) -> Result<OwnedFd> {
        self.open_file(path, OFlags::PATH)
    }

    pub fn open_file(&self, path: &Path, flags: OFlags) -> Result<OwnedFd> {
        self.resolve(path, flags)
            .with_action(|| format!("open {}", path.display()))
    }

    /// Like [`Self::find`], making what is missing, also at the far end of a dangling link.
    pub fn ensure(&self, path: &Path, node: Node) -> Result<OwnedFd> {
        let mut links = MAX_LINKS;
        self.make(&Path::new("/").join(path), node, &mut links)
            .with_action(|| format!("create {}", path.display()))
    }

    fn resolve(&self, path: &Path, flags: OFlags) -> rustix::io::Result<OwnedFd> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let attempts = (0..MAX_RACES).map(|_| {
            openat2(
                &self.0,
                path,
                flags | OFlags::CLOEXEC,
                Mode::empty(),
                resolve,
            )
        });
        attempts
            .into_iter()
            .find(|outcome| !matches!(outcome, Err(Errno::AGAIN)))
            .unwrap_or(Err(Errno::AGAIN))
    }

    fn make(&self, path: &Path, node: Node, links: &mut u32) -> rustix::io::Result<OwnedFd> {
        match self.resolve(path, OFlags::PATH) {
            Err(Errno::NOENT) => {}
            other => return other,
        }
        let parent = path.parent().ok_or(Errno::NOENT)?;
        let dir = self.make(parent, Node::Directory, links)?;
        if let Some(name) = path.file_name() {
            let mode = Mode::from_raw_mode(0o755);
            let made = match node {
                Node::Directory => mkdirat(&dir, name, mode),
                Node::File => mknodat(&dir, name, FileType::RegularFile, mode, 0),
            };
            match (made, readlinkat(&dir, name, Vec::new())) {
                (Err(Errno::EXIST), Ok(target)) => {
                    *links = links.checked_sub(1).ok_or(Errno::LOOP)?;
                    return self.make(
                        &parent.join(OsStr::from_bytes(target.as_bytes())),
                        node,
                        links,
                    );
                }
                (Ok(()) | Err(Errno::EXIST), _) => {}
                (Err(errno), _) => return Err(errno),
            }
        }
        self.resolve(path, OFlags::PATH)
    }
}

impl From<OwnedFd> for Root {
    fn from(directory: OwnedFd) -> Self {
        Self(directory)
    }
}

impl AsFd for Root {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub(super) fn file_type(fd: impl AsFd) -> Result<FileType> {
    rustix::fs::fstat(fd)
        .map(|stat| FileType::from_raw_mode(stat.st_mode))
        .action("inspect a file")
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn links_that_point_outside_stay_inside() {
        let outer = tempfile::tempdir().unwrap();
        let inner = outer.path().join("root");
        std::fs::create_dir(&inner).unwrap();
        symlink("../../escape", inner.join("relative")).unwrap();
        symlink("/relative/deep", inner.join("absolute")).unwrap();
        Root::open(&inner)
            .unwrap()
            .ensure(Path::new("/absolute/file"), Node::File)
            .unwrap();
        assert!(inner.join("escape/deep/file").is_file());
        assert!(!outer.path().join("escape").exists());
    }

    #[test]
    fn a_loop_of_links_is_an_error() {
        let dir = tempfile::tempdir().unwrap();
        symlink("missing/../loop", dir.path().join("loop")).unwrap();
        let error = Root::open(dir.path())
            .unwrap()
            .ensure(Path::new("loop"), Node::Directory)
            .unwrap_err();
        assert!(error.is(Errno::LOOP), "{error}");
    }
}
