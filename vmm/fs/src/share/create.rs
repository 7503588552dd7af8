//! Making files, directories, links and special files.
//!
//! Each is made as root, without set-id bits, and then given to the caller. Taking on the
//! caller's ids instead would need `CAP_SETUID` and `CAP_SETGID`, and the host would refuse what
//! the guest allowed through a supplementary group.

use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use fuse_backend_rs::abi::fuse_abi::CreateIn;
use fuse_backend_rs::api::filesystem::{Context, Entry};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::attributes::set_owner;
use super::entries::announce;
use super::open::host_flags;
use super::{Share, lock};
use crate::handles::HandleId;
use crate::host::{self, Status};
use crate::name::Name;
use crate::nodes::{NodeId, Nodes};

/// What the guest asks to have made.
#[derive(Clone, Copy)]
pub struct NewEntry<'a> {
    pub caller: &'a Context,
    pub parent: NodeId,
    pub name: Name<'a>,
    /// The guest has already applied its umask.
    pub mode: Mode,
}

impl<'a> NewEntry<'a> {
    pub fn new(caller: &'a Context, parent: NodeId, name: &'a CStr, mode: u32) -> Result<Self> {
        Ok(Self {
            caller,
            parent,
            name: Name::new(name)?,
            mode: Mode::from_raw_mode(mode),
        })
    }

    /// The mode for the moment in which the file still belongs to root.
    fn initial_mode(&self) -> Mode {
        self.mode - Mode::SUID - Mode::SGID
    }
}

/// A device node left on a volume would give host users that device. An overlay's whiteout,
/// the character device 0:0, has no driver behind it.
fn refuse_device(kind: FileType, device: u64) -> Result<()> {
    match kind {
        FileType::CharacterDevice if device == 0 => Ok(()),
        FileType::CharacterDevice | FileType::BlockDevice => Err(Errno::PERM),
        _ => Ok(()),
    }
}

impl Share {
    pub(super) fn make_directory(&self, new: NewEntry) -> Result<Entry> {
        self.make(new, FileType::Directory, |directory| {
            fs::mkdirat(directory, new.name.as_c_str(), new.initial_mode())
        })
    }

    pub(super) fn make_symlink(&self, new: NewEntry, target: &CStr) -> Result<Entry> {
        self.make(new, FileType::Symlink, |directory| {
            fs::symlinkat(target, directory, new.name.as_c_str())
        })
    }

    pub(super) fn make_node(&self, new: NewEntry, kind: FileType, device: u32) -> Result<Entry> {
        refuse_device(kind, device.into())?;
        if matches!(
            kind,
            FileType::Unknown | FileType::Directory | FileType::Symlink
        ) {
            return Err(Errno::INVAL);
        }
        self.make(new, kind, |directory| {
            fs::mknodat(directory, new.name.as_c_str(), kind, new.initial_mode(), 0)
        })
    }

    fn make(
        &self,
        new: NewEntry,
        kind: FileType,
        make_in: impl FnOnce(&OwnedFd) -> Result<()>,
    ) -> Result<Entry> {
        let nodes = &mut *lock(&self.nodes);
        nodes.check_room()?;
        let directory = nodes.descriptor(new.parent)?;
        make_in(&directory)?;
        let path = Arc::new(host::open_path(&directory, new.name)?);
        // Another user of the volume may have swapped in a link to a file of root's, in the
        // hope of having it given away.
        let status = Status::of(&path)?;
        if status.kind() != kind || (kind != FileType::Directory && status.0.stx_nlink > 1) {
            return Err(Errno::EXIST);
        }
        let entry = self.finish(nodes, new, &directory, &path, status)?;
        nodes.keep(entry.inode, path);
        Ok(entry)
    }

    pub(super) fn make_and_open(
        &self,
        new: NewEntry,
        request: &CreateIn,
    ) -> Result<(Entry, HandleId)> {
        let nodes = &mut *lock(&self.nodes);
        nodes.check_room()?;
        lock(&self.handles).check_room()?;
        lock(&self.retries).end(new.caller);
        let directory = nodes.descriptor(new.parent)?;
        let flags = host_flags(request.flags);
        // O_EXCL never follows a link, and never opens a device or FIFO that is already there.
        let exclusive = flags | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let file = match fs::openat(
            &directory,
            new.name.as_c_str(),
            exclusive,
            new.initial_mode(),
        ) {
            // The file has appeared since the guest looked. The guest must look again, to
            // check the caller's right to open it.
            Err(Errno::EXIST) if request.flags & OFlags::EXCL.bits() == 0 => {
                return Err(lock(&self.retries).begin(new.caller));
            }
            result => result?,
        };
        // A duplicate would keep the file open for writing, and so unfit to be executed.
        let kind = FileType::RegularFile;
        let path = Arc::new(self.proc_self_fd.open(&file, kind, OFlags::PATH)?);
        let entry = self.finish(nodes, new, &directory, &path, Status::of(&path)?)?;
        let handle = self.add_handle(nodes, entry.inode, path, file, flags)?;
        Ok((entry, handle))
    }

    /// Gives a new file to its creator and announces it, or else removes it again.
    fn finish(
        &self,
        nodes: &mut Nodes,
        new: NewEntry,
        directory: &OwnedFd,
        path: &OwnedFd,
        status: Status,
    ) -> Result<Entry> {
        nodes.give_up_on(new.parent, new.name);
        self.hand_over(new, directory, path, status)
            .and_then(|status| announce(nodes, new.parent, new.name, &status))
            .inspect_err(|_| {
                let flags = match status.kind() {
                    FileType::Directory => AtFlags::REMOVEDIR,
                    _ => AtFlags::empty(),
                };
                // The first error is the one to report.
                let _ = fs::unlinkat(directory, new.name.as_c_str(), flags);
            })
    }

    fn hand_over(
        &self,
        new: NewEntry,
        directory: &OwnedFd,
        path: &OwnedFd,
        status: Status,
    ) -> Result<Status> {
        let parent = Status::of(directory)?;
        let (mut group, mut mode) = (new.caller.gid, new.mode);
        if parent.permissions().contains(Mode::SGID) {
            group = parent.0.stx_gid;
            if status.kind() == FileType::Directory {
                mode |= Mode::SGID;
            }
        }
        let wrong_owner = (status.0.stx_uid, status.0.stx_gid) != (new.caller.uid, group);
        if wrong_owner {
            set_owner(path, Some(new.caller.uid), Some(group))?;
        }
        // This also undoes the VMM's own umask.
        let wrong_mode = status.kind() != FileType::Symlink && status.permissions() != mode;
        if wrong_mode {
            self.proc_self_fd.set_permissions(path, mode)?;
        }
        if wrong_owner || wrong_mode {
            Status::of(path)
        } else {
            Ok(status)
        }
    }

    pub(super) fn make_link(&self, id: NodeId, parent: NodeId, name: Name) -> Result<Entry> {
        let nodes = &mut *lock(&self.nodes);
        let (path, directory) = (nodes.descriptor(id)?, nodes.descriptor(parent)?);
        let status = Status::of(&path)?;
        refuse_device(status.kind(), status.special_device())?;
        self.proc_self_fd.link(&path, &directory, name)?;
        nodes.give_up_on(parent, name);
        announce(nodes, parent, name, &Status::of(&path)?)
    }
}
