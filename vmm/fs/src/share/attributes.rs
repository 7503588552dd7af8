//! Reading and changing a file's attributes.

use std::os::fd::AsFd;
use std::time::Duration;

use fuse_backend_rs::abi::fuse_abi::{Attr, SetattrValid, stat64, statvfs64};
use rustix::fs::{
    self, AtFlags, FileType, Gid, Mode, OFlags, Statx, StatxFlags, Timespec, Timestamps, Uid,
};
use rustix::io::{Errno, Result};

use super::Share;
use crate::handles::HandleId;
use crate::host::Status;
use crate::nodes::{Node, NodeId};

/// How long the guest may use a name or attributes without asking again.
pub const CACHE_TIME: Duration = Duration::from_secs(1);

/// The attributes to send for `node`, and how long the guest may cache them.
pub fn report(node: &mut Node, status: &Status) -> (stat64, Duration) {
    node.view.note_attributes(status);
    let host = &status.0;
    let attributes = Attr {
        ino: node.number,
        size: host.stx_size,
        blocks: host.stx_blocks,
        atime: host.stx_atime.tv_sec.cast_unsigned(),
        mtime: host.stx_mtime.tv_sec.cast_unsigned(),
        ctime: host.stx_ctime.tv_sec.cast_unsigned(),
        atimensec: host.stx_atime.tv_nsec,
        mtimensec: host.stx_mtime.tv_nsec,
        ctimensec: host.stx_ctime.tv_nsec,
        // After a restore, a regular file stands in for a removed one of any kind.
        mode: node.kind.as_raw_mode() | status.permissions().bits(),
        nlink: host.stx_nlink,
        uid: host.stx_uid,
        gid: host.stx_gid,
        rdev: u32::try_from(status.special_device()).unwrap_or(u32::MAX),
        blksize: host.stx_blksize,
        flags: 0,
    };
    // The guest binds a single file and never looks it up again, so nothing else would
    // refresh its size on open.
    if node.is_mount_root && node.kind == FileType::RegularFile {
        (attributes.into(), Duration::ZERO)
    } else {
        (attributes.into(), CACHE_TIME)
    }
}

pub fn set_owner(file: impl AsFd, user: Option<u32>, group: Option<u32>) -> Result<()> {
    // To the host, -1 means "unchanged", which would leave a new file to root.
    if user == Some(u32::MAX) || group == Some(u32::MAX) {
        return Err(Errno::INVAL);
    }
    let (user, group) = (user.map(Uid::from_raw), group.map(Gid::from_raw));
    fs::chownat(file, c"", user, group, AtFlags::EMPTY_PATH)
}

fn requested_times(new: &stat64, valid: SetattrValid) -> Timestamps {
    let time = |given, now, tv_sec, tv_nsec| {
        let (tv_sec, tv_nsec) = match (valid.contains(now), valid.contains(given)) {
            (true, _) => (0, fs::UTIME_NOW),
            (false, true) => (tv_sec, tv_nsec),
            (false, false) => (0, fs::UTIME_OMIT),
        };
        Timespec { tv_sec, tv_nsec }
    };
    let (atime, atime_now) = (SetattrValid::ATIME, SetattrValid::ATIME_NOW);
    let (mtime, mtime_now) = (SetattrValid::MTIME, SetattrValid::MTIME_NOW);
    Timestamps {
        last_access: time(atime, atime_now, new.st_atime, new.st_atime_nsec),
        last_modification: time(mtime, mtime_now, new.st_mtime, new.st_mtime_nsec),
    }
}

impl Share {
    pub(super) fn attributes(&self, id: NodeId) -> Result<(stat64, Duration)> {
        let status = self.status(id)?;
        Ok(report(self.nodes().get_mut(id)?, &status))
    }

    /// The same with the birth time, in the layout that `statx` has.
    pub fn extended_attributes(&self, id: NodeId) -> Result<(Statx, Duration)> {
        let status = self.status(id)?;
        let (usual, time) = report(self.nodes().get_mut(id)?, &status);
        let mut all = status.0;
        all.stx_mask &= (StatxFlags::BASIC_STATS | StatxFlags::BTIME).bits();
        all.stx_ino = usual.st_ino;
        all.stx_mode = usual.st_mode.try_into().map_err(|_| Errno::OVERFLOW)?;
        (all.stx_dev_major, all.stx_dev_minor, all.stx_mnt_id) = (0, 0, 0);
        Ok((all, time))
    }

    pub(super) fn status(&self, id: NodeId) -> Result<Status> {
        Status::of(self.path_and_kind(id)?.0)
    }

    pub(super) fn set_attributes(
        &self,
        id: NodeId,
        handle: Option<HandleId>,
        new: &stat64,
        valid: SetattrValid,
    ) -> Result<(stat64, Duration)> {
        let _own = self.own_change_to(id);
        let (path, kind) = self.path_and_kind(id)?;
        let open = handle.map(|handle| self.open_file_of(id, handle));
        let open = open.transpose()?;

        // The owner goes first, because changing it clears the set-id bits.
        if valid.intersects(SetattrValid::UID | SetattrValid::GID) {
            let user = valid.contains(SetattrValid::UID).then_some(new.st_uid);
            let group = valid.contains(SetattrValid::GID).then_some(new.st_gid);
            set_owner(&path, user, group)?;
        }
        // An empty request is how the guest asks for this before `fallocate`.
        if valid.is_empty() || valid.contains(SetattrValid::KILL_SUIDGID) {
            self.clear_set_id_bits(&path)?;
        }
        if valid.contains(SetattrValid::MODE) {
            if kind == FileType::Symlink {
                return Err(Errno::OPNOTSUPP);
            }
            let mode = Mode::from_raw_mode(new.st_mode);
            self.proc_self_fd.set_permissions(&path, mode)?;
        }
        if valid.contains(SetattrValid::SIZE) {
            let size = new.st_size.cast_unsigned();
            match open {
                Some(open) => fs::ftruncate(&open.file, size)?,
                None => fs::ftruncate(self.proc_self_fd.open(&path, kind, OFlags::WRONLY)?, size)?,
            }
        }
        if valid.intersects(SetattrValid::ATIME | SetattrValid::MTIME) {
            let times = requested_times(new, valid);
            self.proc_self_fd.set_times(&path, &times)?;
        }
        self.attributes(id)
    }

    /// Stops an unprivileged user from putting their own code into a set-id program. The host
    /// does not do it for the server, which has `CAP_FSETID`.
    pub(super) fn clear_set_id_bits(&self, file: impl AsFd) -> Result<()> {
        let status = Status::of(&file)?;
        let mut mode = status.permissions() - Mode::SUID;
        if mode.contains(Mode::XGRP) {
            mode -= Mode::SGID;
        }
        if status.kind() == FileType::RegularFile && mode != status.permissions() {
            self.proc_self_fd.set_permissions(file, mode)?;
        }
        Ok(())
    }

    pub(super) fn file_system_usage(&self, id: NodeId) -> Result<statvfs64> {
        let host = fs::fstatvfs(self.path_and_kind(id)?.0)?;
        // SAFETY: the structure holds only integers, for which zero is a valid value.
        let mut usage: statvfs64 = unsafe { std::mem::zeroed() };
        usage.f_bsize = host.f_bsize;
        usage.f_frsize = host.f_frsize;
        usage.f_blocks = host.f_blocks;
        usage.f_bfree = host.f_bfree;
        usage.f_bavail = host.f_bavail;
        usage.f_files = host.f_files;
        usage.f_ffree = host.f_ffree;
        usage.f_namemax = host.f_namemax;
        Ok(usage)
    }
}
