//! Looking at and opening host files without following links or waking devices.

use std::ffi::{CStr, CString};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{
    self, AtFlags, FileType, Mode, OFlags, RawDir, StatVfsMountFlags, Statx, StatxFlags, Timestamps,
};
use rustix::io::{Errno, Result};
use rustix::path::DecInt;

use crate::name::Name;

/// Seconds and nanoseconds since the epoch.
pub type Time = (i64, u32);

/// Where a file lives on the host. With the mount in it, a file that is shared both read-only
/// and writable has two identities, and the guest cannot write to the one by way of the other.
#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub struct Identity {
    pub mount: u64,
    pub device: u64,
    pub inode: u64,
}

/// A file's attributes at one moment.
#[derive(Clone, Copy)]
pub struct Status(pub Statx);

impl Status {
    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::query(file, c"", AtFlags::EMPTY_PATH)
    }

    pub fn of_entry(directory: impl AsFd, name: Name) -> Result<Self> {
        Self::query(directory, name.as_c_str(), AtFlags::empty())
    }

    fn query(start: impl AsFd, path: &CStr, flags: AtFlags) -> Result<Self> {
        let flags = flags | AtFlags::SYMLINK_NOFOLLOW | AtFlags::NO_AUTOMOUNT;
        let wanted = StatxFlags::BASIC_STATS | StatxFlags::BTIME | StatxFlags::MNT_ID;
        let status = Self(fs::statx(start, path, flags, wanted)?);
        if status.has(StatxFlags::MNT_ID) {
            Ok(status)
        } else {
            Err(Errno::OPNOTSUPP)
        }
    }

    fn has(&self, field: StatxFlags) -> bool {
        self.0.stx_mask & field.bits() != 0
    }

    pub fn identity(&self) -> Identity {
        Identity {
            mount: self.0.stx_mnt_id,
            device: fs::makedev(self.0.stx_dev_major, self.0.stx_dev_minor),
            inode: self.0.stx_ino,
        }
    }

    pub fn kind(&self) -> FileType {
        FileType::from_raw_mode(self.0.stx_mode.into())
    }

    pub fn permissions(&self) -> Mode {
        Mode::from_raw_mode(self.0.stx_mode.into())
    }

    pub fn has_other_links(&self) -> bool {
        self.kind() != FileType::Directory && self.0.stx_nlink > 1
    }

    /// The device that a device node stands for.
    pub fn special_device(&self) -> u64 {
        fs::makedev(self.0.stx_rdev_major, self.0.stx_rdev_minor)
    }

    pub fn born(&self) -> Option<Time> {
        self.has(StatxFlags::BTIME)
            .then_some((self.0.stx_btime.tv_sec, self.0.stx_btime.tv_nsec))
    }

    pub fn modified(&self) -> Time {
        (self.0.stx_mtime.tv_sec, self.0.stx_mtime.tv_nsec)
    }

    pub fn changed(&self) -> Time {
        (self.0.stx_ctime.tv_sec, self.0.stx_ctime.tv_nsec)
    }
}

/// Refers to an entry without opening it. A symbolic link yields the link itself.
pub fn open_path(directory: impl AsFd, name: Name) -> Result<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    fs::openat(directory, name.as_c_str(), flags, Mode::empty())
}

pub fn is_on_overlay(file: impl AsFd) -> bool {
    fs::fstatfs(file).is_ok_and(|system| system.f_type == libc::OVERLAYFS_SUPER_MAGIC)
}

pub fn is_read_only(file: impl AsFd) -> Result<bool> {
    let flags = fs::fstatvfs(file)?.f_flag;
    Ok(flags.contains(StatVfsMountFlags::RDONLY))
}

/// Whether only the host writes here, as it does to a ConfigMap. An overlay is taken for an image.
pub fn is_on_read_only_volume(file: impl AsFd) -> bool {
    fs::fstatfs(file).is_ok_and(|system| {
        let flags = StatVfsMountFlags::from_bits_retain(system.f_flags.cast_unsigned());
        flags.contains(StatVfsMountFlags::RDONLY) && system.f_type != libc::OVERLAYFS_SUPER_MAGIC
    })
}

/// `/proc/self/fd`, for the operations that Linux does not offer on an `O_PATH` descriptor.
/// Its entries lead to the very inode of the descriptor, and no further if that is a link.
pub struct ProcSelfFd(OwnedFd);

impl ProcSelfFd {
    /// Checks against `sample` that the directory lists this process's descriptors, and makes it
    /// the working directory.
    pub fn new(directory: OwnedFd, sample: &OwnedFd) -> Result<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let listed = fs::openat(&directory, DecInt::from_fd(sample), flags, Mode::empty())?;
        if Status::of(listed)?.identity() != Status::of(sample)?.identity() {
            return Err(Errno::INVAL);
        }
        rustix::process::fchdir(&directory)?;
        Ok(Self(directory))
    }

    /// For the calls that take only a path: those on extended attributes, and inotify's.
    pub fn name(&self, file: &OwnedFd) -> DecInt {
        DecInt::from_fd(file)
    }

    /// Opens for I/O the file that `path` refers to, whose type is `kind`.
    pub fn open(&self, path: &OwnedFd, kind: FileType, flags: OFlags) -> Result<OwnedFd> {
        // Opening a device would hand the guest a host driver (CVE-2020-35517), and opening a
        // FIFO would block.
        if !matches!(kind, FileType::RegularFile | FileType::Directory) {
            return Err(Errno::PERM);
        }
        // Through a procfs below a shared directory, the guest could write the VMM's memory.
        if kind == FileType::RegularFile && fs::fstatfs(path)?.f_type == fs::PROC_SUPER_MAGIC {
            return Err(Errno::ACCESS);
        }
        // Without O_NONBLOCK, a lease on the file would hold up the thread.
        let flags = flags | OFlags::NONBLOCK | OFlags::CLOEXEC;
        fs::openat(&self.0, DecInt::from_fd(path), flags, Mode::empty())
    }

    pub fn path_only(&self, file: &OwnedFd) -> Result<OwnedFd> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        fs::openat(&self.0, DecInt::from_fd(file), flags, Mode::empty())
    }

    /// Asks for a listing, because an overlay's link count does not tell.
    pub fn is_removed(&self, directory: &OwnedFd) -> bool {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY;
        let mut buffer = [MaybeUninit::uninit(); 512];
        self.open(directory, FileType::Directory, flags)
            .is_ok_and(|open| {
                let mut entries = RawDir::new(open, &mut buffer);
                matches!(entries.next(), Some(Err(Errno::NOENT)))
            })
    }

    /// The names on the way to `file` as the kernel reports them, unless the path is too long.
    pub fn path(&self, file: &OwnedFd) -> Option<Vec<CString>> {
        let path = fs::readlinkat(&self.0, DecInt::from_fd(file), Vec::new()).ok()?;
        let names = path.to_bytes().split(|&byte| byte == b'/');
        let names = names.filter(|name| !name.is_empty());
        names.map(|name| CString::new(name).ok()).collect()
    }

    pub fn set_permissions(&self, file: impl AsFd, mode: Mode) -> Result<()> {
        fs::chmodat(&self.0, DecInt::from_fd(file), mode, AtFlags::empty())
    }

    pub fn set_times(&self, file: impl AsFd, times: &Timestamps) -> Result<()> {
        fs::utimensat(&self.0, DecInt::from_fd(file), times, AtFlags::empty())
    }

    pub fn link(&self, file: impl AsFd, directory: impl AsFd, name: Name) -> Result<()> {
        let (source, flags) = (DecInt::from_fd(file), AtFlags::SYMLINK_FOLLOW);
        fs::linkat(&self.0, source, directory, name.as_c_str(), flags)
    }
}

/// What a server needs of the host. The first two may be `O_PATH` descriptors.
#[derive(Debug)]
pub struct HostFiles {
    /// The directory to share. Its entry `0` is the container's root, and the others are volumes.
    pub root: OwnedFd,
    /// `/proc/self/fd`, opened by this very process.
    pub proc_self_fd: OwnedFd,
    /// A new inotify instance. Its watches count against the user who made it.
    pub inotify: OwnedFd,
}

impl HostFiles {
    /// Shares `root` from a process that has a /proc.
    #[cfg(any(test, feature = "rig"))]
    pub fn open(root: &std::path::Path) -> Self {
        use rustix::fs::inotify;
        let open = |path| std::fs::File::open(path).unwrap().into();
        Self {
            root: open(root),
            proc_self_fd: open("/proc/self/fd".as_ref()),
            inotify: inotify::init(inotify::CreateFlags::CLOEXEC).unwrap(),
        }
    }
}
