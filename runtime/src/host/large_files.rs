//! Handling the large files behind templates, checkpoints and scratch disks.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use runtier_changes::{copy_range, data_ranges};
use runtier_container::rootfs::clone_tree;
use runtier_container::sys::{MountChange, random};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, fchmod, linkat, mkdirat, openat, renameat, unlinkat};
use rustix::io::Errno;

/// A folder whose files a VMM can be given. It could open a descriptor again for writing through
/// /proc, and so reach every later guest (CVE-2020-2025), unless the mount itself is read-only.
pub struct ReadOnlyFolder(OwnedFd);

impl ReadOnlyFolder {
    pub fn open(path: &Path) -> io::Result<Self> {
        let view = clone_tree(CWD, path, false)?;
        MountChange::setting(libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NODEV)
            .apply(&view, false)?;
        Ok(Self(view))
    }

    pub fn file(&self, name: &str) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        super::input::regular(openat(&self.0, name, flags, Mode::empty())?.into())
    }
}

/// A folder whose new files a VMM is to fill. It may have been broken, and keep them afterwards.
pub struct LentFolder<'a> {
    path: &'a Path,
    view: OwnedFd,
    files: Vec<(String, File)>,
}

impl<'a> LentFolder<'a> {
    pub fn open(path: &'a Path) -> io::Result<Self> {
        Ok(Self {
            path,
            view: clone_tree(CWD, path, false)?,
            files: Vec::new(),
        })
    }

    pub fn create(&mut self, name: String) -> io::Result<&File> {
        let through_view = format!("/proc/self/fd/{}/{name}", self.view.as_raw_fd());
        let file = create_private(through_view.as_ref())?;
        Ok(&self.files.push_mut((name, file)).1)
    }

    /// For a program that makes its file itself.
    pub fn create_folder(&self, name: &str) -> io::Result<OwnedFd> {
        mkdirat(&self.view, name, Mode::RWXU)?;
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(openat(&self.view, name, flags, Mode::empty())?)
    }

    /// Takes the one file of such a folder as if [`Self::create`] had made it.
    pub fn adopt(&mut self, made: &Path, name: String) -> io::Result<()> {
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = super::input::regular(openat(&self.view, made, flags, Mode::empty())?.into())?;
        fchmod(&file, Mode::RUSR | Mode::WUSR)?;
        renameat(&self.view, made, &self.view, &name)?;
        self.files.push((name, file));
        let folder = made.parent().unwrap_or(made);
        Ok(unlinkat(&self.view, folder, AtFlags::REMOVEDIR)?)
    }

    /// Puts the files on the disk, and out of reach of any descriptor that was given away.
    pub fn take_back(self) -> io::Result<()> {
        (self.files.iter()).try_for_each(|(_, file)| file.sync_all())?;
        let names: Vec<_> = self.files.into_iter().map(|(name, _)| name).collect();
        // Linux refuses this while a file is open or mapped for writing. Then only a copy is safe.
        if MountChange::setting(libc::MOUNT_ATTR_RDONLY)
            .apply(&self.view, false)
            .is_ok()
        {
            return Ok(());
        }
        names.iter().try_for_each(|name| {
            let path = self.path.join(name);
            let held = File::open(&path)?;
            fs::remove_file(&path)?;
            let copy = create_private(&path)?;
            copy_sparse(&held, &copy).and_then(|()| copy.sync_all())
        })
    }
}

/// A new file that only its owner can read: it will hold a guest's memory.
pub fn create_private(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    options
        .read(true)
        .write(true)
        .create_new(true)
        .mode(0o600)
        .open(path)
}

/// Into an empty file, leaving holes where `from` has them.
pub fn copy_sparse(from: &File, to: &File) -> io::Result<()> {
    to.set_len(from.metadata()?.len())?;
    let mut data = data_ranges(from, 0..from.metadata()?.len())?.into_iter();
    data.try_for_each(|range| copy_range(from, range.clone(), to, range.start))
}

/// A file that can never get a name, so it goes with its last descriptor.
pub fn unnamed_file(folder: BorrowedFd<'_>) -> io::Result<File> {
    let (flags, mode) = (
        OFlags::RDWR | OFlags::EXCL | OFlags::CLOEXEC,
        Mode::RUSR | Mode::WUSR,
    );
    match openat(folder, ".", flags | OFlags::TMPFILE, mode) {
        // NFS, and an overlay before Linux 6.10.
        Err(Errno::OPNOTSUPP) => {
            let name = random_name();
            let file = openat(folder, &name, flags | OFlags::CREATE, mode)?;
            unlinkat(folder, &name, AtFlags::empty())?;
            Ok(file.into())
        }
        other => Ok(other?.into()),
    }
}

/// A private file that takes its name, in the place of any other, only once it is whole.
pub struct PendingFile {
    pub file: File,
    /// It has this name for a moment, or all along where a file cannot be without one.
    interim: PathBuf,
}

impl PendingFile {
    pub fn beside(path: &Path) -> io::Result<Self> {
        let interim = std::path::absolute(path)?.with_file_name(random_name());
        let flags = OFlags::RDWR | OFlags::TMPFILE | OFlags::CLOEXEC;
        let folder = interim.parent().unwrap_or(path);
        let file = match openat(CWD, folder, flags, Mode::RUSR | Mode::WUSR) {
            Err(Errno::OPNOTSUPP) => create_private(&interim)?,
            other => other?.into(),
        };
        Ok(Self { file, interim })
    }

    pub fn finish(self, path: &Path) -> io::Result<()> {
        self.file.sync_all()?;
        if self.file.metadata()?.nlink() == 0 {
            let own = format!("/proc/self/fd/{}", self.file.as_raw_fd());
            let link = |to: &Path| linkat(CWD, &own, CWD, to, AtFlags::SYMLINK_FOLLOW);
            match link(path) {
                Err(Errno::EXIST) => link(&self.interim)?,
                other => return Ok(other?),
            }
        }
        fs::rename(&self.interim, path)
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.interim);
    }
}

fn random_name() -> String {
    format!(".runtier-{:032x}", u128::from_ne_bytes(random()))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;

    use super::*;

    #[test]
    fn a_copy_has_the_data_and_the_holes() {
        let (from, to) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        from.set_len(64 << 20).unwrap();
        from.write_all_at(&vec![7; (1 << 20) + 5], 9 << 20).unwrap();
        copy_sparse(&from, &to).unwrap();
        let mut edge = [1; 7];
        to.read_exact_at(&mut edge, 10 << 20).unwrap();
        assert_eq!(edge, [7, 7, 7, 7, 7, 0, 0]);
        let copy = to.metadata().unwrap();
        assert!(copy.len() == 64 << 20 && copy.blocks() * 512 < 8 << 20);
    }

    #[test]
    fn a_file_of_a_read_only_folder_cannot_be_opened_again_for_writing() {
        let folder = tempfile::tempdir().unwrap();
        create_private(&folder.path().join("memory")).unwrap();
        let file = ReadOnlyFolder::open(folder.path())
            .unwrap()
            .file("memory")
            .unwrap();
        let again = File::options()
            .write(true)
            .open(format!("/proc/self/fd/{}", file.as_raw_fd()));
        assert_eq!(again.unwrap_err().kind(), io::ErrorKind::ReadOnlyFilesystem);
    }

    /// Lends a file, of which the borrower keeps what `keep` makes of its path in /proc.
    fn lend(folder: &Path, keep: impl FnOnce(String) -> io::Result<File>) -> File {
        let mut lent = LentFolder::open(folder).unwrap();
        let file = lent.create("memory".into()).unwrap();
        file.write_all_at(b"saved", 0).unwrap();
        let kept = keep(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap();
        lent.take_back().unwrap();
        kept
    }

    #[test]
    fn a_file_that_was_taken_back_cannot_be_changed_through_what_was_kept() {
        let for_writing = |path| File::options().write(true).open(path);
        for keeps_writer in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let kept = lend(folder.path(), |path| {
                if keeps_writer {
                    for_writing(path)
                } else {
                    File::open(path)
                }
            });
            let _ = kept.write_all_at(b"later", 0);
            let again = for_writing(format!("/proc/self/fd/{}", kept.as_raw_fd()));
            let _ = again.and_then(|file| file.set_len(0));
            assert_eq!(fs::read(folder.path().join("memory")).unwrap(), b"saved");
        }
    }
}
