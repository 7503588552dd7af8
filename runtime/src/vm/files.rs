//! Handling the large files behind templates, checkpoints and scratch disks.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use runtier_container::rootfs::clone_tree;
use runtier_container::sys::MountChange;
use rustix::fs::{CWD, Mode, OFlags, SeekFrom, openat, seek};
use rustix::io::Errno;

const CHUNK: usize = 1 << 20;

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
        let file = File::from(openat(&self.0, name, flags, Mode::empty())?);
        match file.metadata()?.is_file() {
            true => Ok(file),
            false => Err(io::Error::other("not a regular file")),
        }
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
    let (mut buffer, mut at) = (vec![0; CHUNK], 0);
    loop {
        at = match seek(from.as_fd(), SeekFrom::Data(at)) {
            Err(Errno::NXIO) => return Ok(()),
            other => other?,
        };
        let end = seek(from.as_fd(), SeekFrom::Hole(at))?;
        while at < end {
            let piece =
                &mut buffer[..usize::try_from(end - at).map_or(CHUNK, |left| left.min(CHUNK))];
            from.read_exact_at(piece, at)?;
            to.write_all_at(piece, at)?;
            at += piece.len() as u64;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::MetadataExt;

    use super::*;

    #[test]
    fn a_copy_has_the_data_and_the_holes() {
        let (from, to) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
        from.set_len(64 << 20).unwrap();
        from.write_all_at(&vec![7; CHUNK + 5], 9 << 20).unwrap();
        copy_sparse(&from, &to).unwrap();
        let mut edge = [1; 7];
        to.read_exact_at(&mut edge, 10 << 20).unwrap();
        assert_eq!(edge, [7, 7, 7, 7, 7, 0, 0]);
        let copy = to.metadata().unwrap();
        assert!(copy.len() == 64 << 20 && copy.blocks() * 512 < 8 << 20);
    }

    #[test]
    fn a_file_of_a_read_only_folder_cannot_be_opened_again_for_writing() {
        use std::os::fd::AsRawFd;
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
}
