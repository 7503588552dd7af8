//! A file's owner, mode, time and extended attributes.

use std::collections::BTreeMap;
use std::ffi::{CString, OsStr};
use std::os::fd::AsFd;

use rustix::fs::{
    AtFlags, Gid, Mode, Stat, Timespec, Timestamps, UTIME_OMIT, Uid, XattrFlags, chownat, fchmod,
    fchown, fgetxattr, flistxattr, fremovexattr, fsetxattr, fstat, futimens, utimensat,
};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

use crate::folder::Folder;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attributes {
    /// With the kind of file.
    pub mode: u32,
    user: u32,
    group: u32,
    modified: (i64, u64),
    extended: BTreeMap<CString, Vec<u8>>,
}

impl Attributes {
    /// For a link, a FIFO or a socket.
    pub fn of_status(status: &Stat) -> Self {
        Self {
            mode: status.st_mode,
            user: status.st_uid,
            group: status.st_gid,
            modified: (status.st_mtime, status.st_mtime_nsec),
            extended: BTreeMap::new(),
        }
    }

    pub fn of(file: impl AsFd) -> Result<Self> {
        let mut attributes = Self::of_status(&fstat(&file)?);
        for name in extended_names(&file)? {
            let value = read(|buffer| fgetxattr(&file, &name, buffer))?;
            attributes.extended.insert(name, value);
        }
        Ok(attributes)
    }

    pub fn size(&self) -> u64 {
        let each = (self.extended.iter()).map(|(name, value)| name.count_bytes() + value.len());
        each.sum::<usize>() as u64
    }

    /// In this order, since a change of owner clears the set-id bits and the capabilities.
    pub fn apply(&self, file: impl AsFd) -> Result<()> {
        let (user, group) = self.owner();
        fchown(&file, user, group)?;
        for name in extended_names(&file)? {
            fremovexattr(&file, &name)?;
        }
        for (name, value) in self.extended.iter().filter(|it| is_workloads(it.0)) {
            fsetxattr(&file, name, value, XattrFlags::empty())?;
        }
        fchmod(&file, Mode::from_raw_mode(self.mode))?;
        futimens(&file, &self.times())
    }

    /// For a link, a FIFO or a socket, which has its mode already.
    pub fn apply_at(&self, folder: &Folder, name: &OsStr) -> Result<()> {
        let (user, group) = self.owner();
        chownat(folder, name, user, group, AtFlags::SYMLINK_NOFOLLOW)?;
        utimensat(folder, name, &self.times(), AtFlags::SYMLINK_NOFOLLOW)
    }

    fn owner(&self) -> (Option<Uid>, Option<Gid>) {
        let valid = |id: u32| (id != u32::MAX).then_some(id);
        (
            valid(self.user).map(Uid::from_raw),
            valid(self.group).map(Gid::from_raw),
        )
    }

    fn times(&self) -> Timestamps {
        let time = |tv_sec, tv_nsec| Timespec { tv_sec, tv_nsec };
        Timestamps {
            last_access: time(0, UTIME_OMIT),
            last_modification: time(self.modified.0, self.modified.1.cast_signed()),
        }
    }
}

/// The others are the host's, such as a label or an overlay's own, and no guest sees them.
fn is_workloads(name: &CString) -> bool {
    let name = name.to_bytes();
    [&b"user."[..], b"system.posix_acl_", b"security.capability"]
        .iter()
        .any(|start| name.starts_with(start))
}

fn extended_names(file: impl AsFd) -> Result<Vec<CString>> {
    let list = match read(|buffer| flistxattr(&file, buffer)) {
        Err(Errno::OPNOTSUPP) => Vec::new(),
        other => other?,
    };
    let names = list.split(|byte| *byte == 0).flat_map(CString::new);
    Ok(names.filter(is_workloads).collect())
}

/// The first call asks for the length.
fn read(get: impl Fn(&mut [u8]) -> Result<usize>) -> Result<Vec<u8>> {
    let mut bytes = vec![0; get(&mut [])?];
    if !bytes.is_empty() {
        let length = get(&mut bytes)?;
        bytes.truncate(length);
    }
    Ok(bytes)
}
