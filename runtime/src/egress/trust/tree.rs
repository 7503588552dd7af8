//! Reading and changing a small tree of files that a workload may have made, without following a link.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};

use super::image::{self, name_of};

pub const MAX_ENTRIES: usize = 8192;
const MAX_DEPTH: usize = 8;

/// Its descriptor is on a folder. Paths are relative to that.
pub struct Tree(pub File);

pub enum Content {
    Folder,
    Link(PathBuf),
    File(Vec<u8>),
}

/// The owner, the group and the mode.
#[derive(Clone, Copy)]
pub struct Access(u32, u32, u32);

impl Access {
    pub fn of(file: &Metadata) -> Self {
        Self(file.uid(), file.gid(), file.mode() & 0o777)
    }

    /// For a public file in a folder that has this.
    pub fn for_file(self) -> Self {
        Self(self.0, self.1, 0o644)
    }

    fn give(self, file: &File) -> io::Result<()> {
        fchown(file, Some(self.0), Some(self.1))?;
        file.set_permissions(fs::Permissions::from_mode(self.2))
    }
}

impl Tree {
    /// A folder comes before what is in it.
    pub fn list(&self) -> io::Result<BTreeMap<PathBuf, Metadata>> {
        let (mut all, mut folders) = (BTreeMap::new(), vec![PathBuf::new()]);
        while let Some(folder) = folders.pop() {
            let opened = self.open(&folder, OFlags::PATH)?;
            for entry in name_of(&opened).read_dir()? {
                let entry = entry?;
                let (path, found) = (folder.join(entry.file_name()), entry.metadata()?);
                if all.len() == MAX_ENTRIES || path.iter().count() > MAX_DEPTH {
                    return Err(io::Error::other("it has too many files"));
                }
                folders.extend(found.is_dir().then(|| path.clone()));
                all.insert(path, found);
            }
        }
        Ok(all)
    }

    /// `None` for a device, a pipe or a socket.
    pub fn read(&self, path: &Path, found: &Metadata) -> io::Result<Option<Content>> {
        if found.is_dir() {
            return Ok(Some(Content::Folder));
        }
        let file = self.open(path, OFlags::PATH | OFlags::NOFOLLOW)?;
        if found.is_symlink() {
            let target = rustix::fs::readlinkat(&file, "", Vec::new())?;
            let target = OsString::from_vec(target.into());
            return Ok(Some(Content::Link(target.into())));
        }
        let unreadable = || io::Error::other(format!("{path:?} is unreadable or too large"));
        let bytes = found
            .is_file()
            .then(|| image::read(&file).ok_or_else(unreadable));
        Ok(bytes.transpose()?.map(Content::File))
    }

    /// In one step, in place of any file that is there.
    pub fn write(&self, path: &Path, content: &Content, access: Access) -> io::Result<()> {
        let (_folder, target) = self.entry(path)?;
        let is_free = target.symlink_metadata().is_err();
        let new = if is_free {
            target.clone()
        } else {
            target.with_file_name(".runtier-new")
        };
        let made = match content {
            Content::Folder => {
                if !target.symlink_metadata().is_ok_and(|it| it.is_dir()) {
                    let _ = fs::remove_file(&target);
                    fs::create_dir(&target)?;
                }
                return access.give(&self.open(path, OFlags::DIRECTORY)?);
            }
            Content::Link(to) => {
                symlink(to, &new).and_then(|()| lchown(&new, Some(access.0), Some(access.1)))
            }
            Content::File(bytes) => File::create_new(&new)
                .and_then(|mut file| access.give(&file).and_then(|()| file.write_all(bytes))),
        };
        let placed = made.and_then(|()| {
            if is_free {
                Ok(())
            } else {
                fs::rename(&new, &target)
            }
        });
        placed.inspect_err(|_| drop(fs::remove_file(&new)))
    }

    pub fn remove(&self, path: &Path) -> io::Result<()> {
        let (_folder, target) = self.entry(path)?;
        fs::remove_file(&target).or_else(|_| fs::remove_dir(&target))
    }

    /// A name for `path` that is good while the descriptor of its folder is open.
    fn entry(&self, path: &Path) -> io::Result<(File, PathBuf)> {
        let (folder, name) = path
            .parent()
            .zip(path.file_name())
            .ok_or(io::ErrorKind::InvalidInput)?;
        let folder = self.open(folder, OFlags::PATH | OFlags::DIRECTORY)?;
        let target = name_of(&folder).join(name);
        Ok((folder, target))
    }

    fn open(&self, path: &Path, flags: OFlags) -> io::Result<File> {
        let (path, resolve) = (
            Path::new(".").join(path),
            ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS,
        );
        Ok(openat2(
            &self.0,
            path,
            flags | OFlags::CLOEXEC,
            Mode::empty(),
            resolve,
        )?
        .into())
    }
}
