//! Making files, directories, links and special files.
//!
//! Each is made as root, without set-id bits, and then given to the caller. Taking on the
//! caller's ids instead would need `CAP_SETUID` and `CAP_SETGID`, and the host would refuse what
//! the guest allowed through a supplementary group.

use std::ffi::CStr;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use fuse_backend_rs::api::filesystem::{Context, Entry};
use rustix::fs::{self, AtFlags, FileType, Mode, OFlags};
use rustix::io::{Errno, Result};

use super::Share;
use super::attributes::set_owner;
use super::entries::{announce, entry_of};
use super::open::host_flags;
use crate::handles::HandleId;
use crate::host::{self, Status};
use crate::lock;
use crate::name::Name;
use crate::nodes::NodeId;

const SET_ID: Mode = Mode::SUID.union(Mode::SGID);

/// What the guest asks to have made.
#[derive(Clone, Copy)]
pub struct NewEntry<'a> {
    pub caller: &'a Context,
    pub parent: NodeId,
    pub name: Name<'a>,
    pub mode: Mode,
    umask: Mode,
}

impl<'a> NewEntry<'a> {
    pub fn new(caller: &'a Context, parent: NodeId, name: &'a CStr, mode: u32) -> Result<Self> {
        Ok(Self {
            caller,
            parent,
            name: Name::new(name)?,
            mode: Mode::from_raw_mode(mode),
            umask: Mode::empty(),
        })
    }

    pub fn under(self, umask: u32) -> Self {
        let umask = Mode::from_raw_mode(umask & 0o777);
        Self { umask, ..self }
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
        self.make(new, FileType::Directory, |directory, mode| {
            fs::mkdirat(directory, new.name.as_c_str(), mode)
        })
    }

    pub(super) fn make_symlink(&self, new: NewEntry, target: &CStr) -> Result<Entry> {
        self.make(new, FileType::Symlink, |directory, _| {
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
        self.make(new, kind, |directory, mode| {
            fs::mknodat(directory, new.name.as_c_str(), kind, mode, 0)
        })
    }

    fn make(
        &self,
        new: NewEntry,
        kind: FileType,
        make_in: impl FnOnce(&OwnedFd, Mode) -> Result<()>,
    ) -> Result<Entry> {
        let (entry, path) = self.make_with(new, |directory, mode| {
            make_in(directory, mode)?;
            let path = host::open_path(directory, new.name)?;
            // Another user of the volume may have swapped in a link to a file of root's, in the
            // hope of having it given away.
            let status = Status::of(&path)?;
            if status.kind() != kind || status.has_other_links() {
                return Err(Errno::EXIST);
            }
            Ok((path, status))
        })?;
        self.nodes().keep(entry.inode, path);
        Ok(entry)
    }

    pub(super) fn make_and_open(&self, new: NewEntry, flags: u32) -> Result<(Entry, HandleId)> {
        lock(&self.handles).check_room()?;
        lock(&self.retries).end(new.caller);
        let mut opened = None;
        let (entry, path) = self.make_with(new, |directory, mode| {
            // O_EXCL never follows a link, and never opens a device or FIFO that is already there.
            let exclusive = host_flags(flags) | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
            let file = match fs::openat(directory, new.name.as_c_str(), exclusive, mode) {
                // The file has appeared since the guest looked. The guest must look again, to
                // check the caller's right to open it.
                Err(Errno::EXIST) if flags & OFlags::EXCL.bits() == 0 => {
                    return Err(lock(&self.retries).begin(new.caller));
                }
                result => result?,
            };
            self.path_of_new(opened.insert(file))
        })?;
        self.open_new(entry, path, opened.expect("the file was made"), flags)
    }

    /// `O_TMPFILE`. The name is not used.
    pub fn make_unnamed(&self, new: NewEntry, flags: u32) -> Result<(Entry, HandleId)> {
        lock(&self.handles).check_room()?;
        let (directory, _) = self.path_and_kind(new.parent)?;
        let unnamed = host_flags(flags) | OFlags::TMPFILE | OFlags::CLOEXEC;
        let file = fs::openat(
            &directory,
            c".",
            unnamed,
            self.initial_mode(new, &directory)?,
        )?;
        let (path, status) = self.path_of_new(&file)?;
        let status = self.hand_over(new, &directory, &path, status)?;
        let entry = {
            let mut nodes = self.nodes();
            let id = nodes.remember_unnamed(new.parent, &status)?;
            entry_of(&mut nodes, id, &status)?
        };
        self.open_new(entry, path.into(), file, flags)
    }

    /// A duplicate would keep the file open for writing, and so unfit to be executed.
    fn path_of_new(&self, file: &OwnedFd) -> Result<(OwnedFd, Status)> {
        Ok((self.proc_self_fd.path_only(file)?, Status::of(file)?))
    }

    fn open_new(
        &self,
        entry: Entry,
        path: Arc<OwnedFd>,
        file: OwnedFd,
        flags: u32,
    ) -> Result<(Entry, HandleId)> {
        let nodes = &mut self.nodes();
        let handle = self.add_handle(nodes, entry.inode, path, file, host_flags(flags));
        let handle = handle.inspect_err(|_| nodes.forget(entry.inode, 1))?;
        Ok((entry, handle))
    }

    /// Gives the file that `make_in` makes to its creator and announces it, or else removes it again.
    fn make_with(
        &self,
        new: NewEntry,
        make_in: impl FnOnce(&OwnedFd, Mode) -> Result<(OwnedFd, Status)>,
    ) -> Result<(Entry, Arc<OwnedFd>)> {
        let _own = self.own_change_at(new.parent, new.name);
        let nodes = &mut self.nodes();
        nodes.check_room()?;
        let undo = |directory: &OwnedFd, status: &Status| {
            let mut flags = AtFlags::empty();
            flags.set(AtFlags::REMOVEDIR, status.kind() == FileType::Directory);
            // The first error is the one to report.
            let _ = fs::unlinkat(directory, new.name.as_c_str(), flags);
        };
        let mut made = None;
        let seen = nodes.sight_by(new.parent, |directory| {
            let (path, status) = make_in(directory, self.initial_mode(new, directory)?)?;
            (self.hand_over(new, directory, made.insert(path), status))
                .inspect_err(|_| undo(directory, &status))
        })?;
        nodes.give_up_on(new.parent, new.name);
        let entry = announce(nodes, new.parent, new.name, &seen)
            .inspect_err(|_| nodes.unlocked(|| undo(&seen.directory, &seen.status)))?;
        Ok((entry, made.expect("the file was made").into()))
    }

    /// The mode for the moment in which the file still belongs to root. A directory's default ACL
    /// takes the place of the umask, and the host applies it.
    fn initial_mode(&self, new: NewEntry, directory: &OwnedFd) -> Result<Mode> {
        let mode = new.mode - SET_ID;
        if mode.intersects(new.umask) && !self.has_default_acl(directory)? {
            Ok(mode - new.umask)
        } else {
            Ok(mode)
        }
    }

    fn hand_over(
        &self,
        new: NewEntry,
        directory: &OwnedFd,
        path: &OwnedFd,
        mut status: Status,
    ) -> Result<Status> {
        let mode = status.permissions() | (new.mode & SET_ID);
        if (status.0.stx_uid, status.0.stx_gid) != (new.caller.uid, new.caller.gid) {
            // In such a directory the host has chosen the group.
            let inherits = Status::of(directory)?.permissions().contains(Mode::SGID);
            let group = (!inherits).then_some(new.caller.gid);
            set_owner(path, Some(new.caller.uid), group)?;
            status = Status::of(path)?;
        }
        if status.kind() != FileType::Symlink && status.permissions() != mode {
            self.proc_self_fd.set_permissions(path, mode)?;
            status = Status::of(path)?;
        }
        Ok(status)
    }

    pub(super) fn make_link(&self, id: NodeId, parent: NodeId, name: Name) -> Result<Entry> {
        let _own = (self.own_change_to(id), self.own_change_at(parent, name));
        let nodes = &mut self.nodes();
        let path = nodes.descriptor(id)?;
        let seen = nodes.sight_by(parent, |directory| {
            let status = Status::of(&path)?;
            refuse_device(status.kind(), status.special_device())?;
            self.proc_self_fd.link(&path, directory, name)?;
            Status::of(&path)
        })?;
        nodes.give_up_on(parent, name);
        announce(nodes, parent, name, &seen)
    }
}
