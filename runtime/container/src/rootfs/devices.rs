//! What a container finds in /dev.

use std::ffi::OsStr;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use libcontainer::rootfs::utils::default_devices;
use oci_spec::runtime::{Linux, LinuxDevice, LinuxDeviceType, Spec};
use rustix::fs::{
    AtFlags, CWD, Dev, FileType, Gid, Mode, OFlags, Stat, Uid, chownat, fstat, makedev, mknodat,
    statat, symlinkat, unlinkat,
};
use rustix::io::Errno;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr, stdin, stdout};

use super::bind;
use super::root::{Node, Root};
use crate::spec::SpecExt;
use crate::spec::mount_options::MountOptions;
use crate::{Context, Error, Result};

pub const LINKS: [(&str, &str); 6] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("core", "/proc/kcore"),
    ("ptmx", "pts/ptmx"),
];

pub fn populate(spec: &Spec, root: &Root) -> Result<()> {
    // A bound /dev is the host's, and not ours to change.
    if spec
        .mount_list()
        .iter()
        .any(|mount| mount.destination() == Path::new("/dev") && MountOptions::of(mount).is_bind())
    {
        return Ok(());
    }
    (devices_of(spec).iter()).try_for_each(|device| create(root, device))?;
    let dev = root.ensure(Path::new("/dev"), Node::Directory)?;
    let _ = unlinkat(&dev, "ptmx", AtFlags::empty());
    for (name, target) in LINKS {
        if name == "core" && !Path::new(target).exists() {
            continue;
        }
        match symlinkat(target, &dev, name) {
            Err(Errno::EXIST) => {}
            other => other.with_action(|| format!("create /dev/{name}"))?,
        }
    }
    Ok(())
}

/// The spec's devices, and the default ones that it does not replace.
pub fn devices_of(spec: &Spec) -> Vec<LinuxDevice> {
    let listed = spec.linux_list(Linux::devices);
    let mut all = default_devices();
    all.retain(|default| listed.iter().all(|device| device.path() != default.path()));
    all.extend_from_slice(listed);
    all.retain(|device| device.path() != Path::new("/dev/ptmx"));
    all
}

/// Its name, type and number.
fn describe(device: &LinuxDevice) -> Result<(&OsStr, FileType, Dev)> {
    let path = device.path();
    let kind = match device.typ() {
        LinuxDeviceType::B => Some(FileType::BlockDevice),
        LinuxDeviceType::C | LinuxDeviceType::U => Some(FileType::CharacterDevice),
        LinuxDeviceType::P => Some(FileType::Fifo),
        LinuxDeviceType::A => None,
    };
    let [major, minor] = [device.major(), device.minor()].map(u32::try_from);
    match (path.file_name(), kind, major, minor) {
        (Some(name), Some(kind), Ok(major), Ok(minor)) => Ok((name, kind, makedev(major, minor))),
        _ => Err(Error::Spec(format!(
            "device {path:?} needs a file name, a type, and valid numbers"
        ))),
    }
}

/// `dir` is the folder that the device's path names.
pub fn make_node(dir: impl AsFd, device: &LinuxDevice) -> Result<()> {
    let (name, kind, number) = describe(device)?;
    let mode = Mode::from_raw_mode(device.file_mode().unwrap_or(0o666));
    let action = || format!("create device {}", device.path().display());
    mknodat(&dir, name, kind, mode, number).with_action(action)?;
    if device.uid().is_none() && device.gid().is_none() {
        return Ok(());
    }
    let uid = device.uid().map(Uid::from_raw_unchecked);
    let gid = device.gid().map(Gid::from_raw_unchecked);
    chownat(&dir, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW).with_action(action)
}

fn create(root: &Root, device: &LinuxDevice) -> Result<()> {
    let (path, (name, kind, number)) = (device.path(), describe(device)?);
    let dir = root.ensure(path.parent().unwrap_or(path), Node::Directory)?;
    match make_node(&dir, device) {
        // An empty file is the mount point of an earlier run that borrowed the node.
        Err(error) if error.is(Errno::EXIST) => {
            match statat(&dir, name, AtFlags::SYMLINK_NOFOLLOW) {
                Ok(stat) if is_node(&stat, FileType::RegularFile, 0) && stat.st_size == 0 => {
                    borrow(root, path, kind, number)
                }
                _ => Ok(()),
            }
        }
        Err(error) if error.is(Errno::PERM) => borrow(root, path, kind, number),
        other => other,
    }
}

/// A user namespace may not make devices, so it gets the host's node at the same path.
fn borrow(root: &Root, path: &Path, kind: FileType, number: Dev) -> Result<()> {
    let action = || format!("bind device {}", path.display());
    let node = bind::clone_tree(CWD, path, false).with_action(action)?;
    // Rules judge a device by its numbers, so a path must not smuggle in another.
    if !is_node(&fstat(&node).with_action(action)?, kind, number) {
        return Err(Error::Refused(format!(
            "the host's {path:?} is not the device that the spec describes"
        )));
    }
    bind::attach(node, root.ensure(path, Node::File)?).with_action(action)
}

fn is_node(stat: &Stat, kind: FileType, number: Dev) -> bool {
    FileType::from_raw_mode(stat.st_mode) == kind && stat.st_rdev == number
}

fn is_null(stat: &Stat) -> bool {
    is_node(stat, FileType::CharacterDevice, makedev(1, 3))
}

/// The container's /dev/null. A link in its place would turn a mask into a bind of any file (CVE-2025-31133).
pub fn open_null(root: &Root, flags: OFlags) -> Result<OwnedFd> {
    let null = root.open_file(Path::new("/dev/null"), flags)?;
    if fstat(&null).is_ok_and(|stat| is_null(&stat)) {
        Ok(null)
    } else {
        Err(Error::Refused(
            "the container's /dev/null is not the null device".into(),
        ))
    }
}

/// Swaps the host's /dev/null for the container's, so that its owner and mode are out of reach.
pub fn reopen_null_stdio(root: &Root) -> Result<()> {
    type Replace = fn(OwnedFd) -> rustix::io::Result<()>;
    let streams: [(_, Replace); 3] = [
        (stdin(), dup2_stdin),
        (stdout(), dup2_stdout),
        (stderr(), dup2_stderr),
    ];
    for (fd, replace) in streams {
        if fstat(fd).is_ok_and(|stat| is_null(&stat)) {
            open_null(root, OFlags::PATH)?;
            replace(open_null(root, OFlags::RDWR)?).action("reopen /dev/null")?;
        }
    }
    Ok(())
}
