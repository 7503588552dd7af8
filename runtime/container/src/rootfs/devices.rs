//! What a container finds in /dev.

use std::os::fd::OwnedFd;
use std::path::Path;

use libcontainer::rootfs::utils::default_devices;
use oci_spec::runtime::{Linux, LinuxDevice, LinuxDeviceType, Spec};
use rustix::fs::{
    AtFlags, CWD, FileType, Gid, Mode, OFlags, Stat, Uid, chownat, fstat, makedev, mknodat,
    symlinkat, unlinkat,
};
use rustix::io::Errno;
use rustix::stdio::{dup2_stderr, dup2_stdin, dup2_stdout, stderr, stdin, stdout};

use super::bind;
use super::options::MountOptions;
use super::root::{Node, Root};
use crate::spec::SpecExt;
use crate::{Context, Error, Result};

const LINKS: [(&str, &str); 6] = [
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
    let listed = spec.linux_list(Linux::devices);
    let mut defaults = default_devices();
    defaults.retain(|default| listed.iter().all(|device| device.path() != default.path()));
    for device in defaults
        .iter()
        .chain(listed)
        .filter(|device| device.path() != Path::new("/dev/ptmx"))
    {
        create(root, device)?;
    }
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

fn create(root: &Root, device: &LinuxDevice) -> Result<()> {
    let path = device.path();
    let invalid = || {
        Error::Spec(format!(
            "device {path:?} needs a file name, a type, and valid numbers"
        ))
    };
    let kind = match device.typ() {
        LinuxDeviceType::B => FileType::BlockDevice,
        LinuxDeviceType::C | LinuxDeviceType::U => FileType::CharacterDevice,
        LinuxDeviceType::P => FileType::Fifo,
        LinuxDeviceType::A => return Err(invalid()),
    };
    let (Some(parent), Some(name), Ok(major), Ok(minor)) = (
        path.parent(),
        path.file_name(),
        device.major().try_into(),
        device.minor().try_into(),
    ) else {
        return Err(invalid());
    };
    let dir = root.ensure(parent, Node::Directory)?;
    let mode = Mode::from_raw_mode(device.file_mode().unwrap_or(0o666));
    let action = || format!("create device {}", path.display());
    match mknodat(&dir, name, kind, mode, makedev(major, minor)) {
        Ok(()) if device.uid().is_none() && device.gid().is_none() => Ok(()),
        Ok(()) => {
            let (uid, gid) = (
                device.uid().map(Uid::from_raw_unchecked),
                device.gid().map(Gid::from_raw_unchecked),
            );
            chownat(&dir, name, uid, gid, AtFlags::SYMLINK_NOFOLLOW).with_action(action)
        }
        Err(Errno::EXIST) => Ok(()),
        // A user namespace may not make devices, so it borrows the host's.
        Err(Errno::PERM) => {
            let target = root.ensure(path, Node::File)?;
            bind::clone_tree(CWD, path, false)
                .and_then(|node| bind::attach(node, target))
                .with_action(action)
        }
        Err(errno) => Err(errno).with_action(action),
    }
}

fn is_null(stat: &Stat) -> bool {
    FileType::from_raw_mode(stat.st_mode) == FileType::CharacterDevice
        && stat.st_rdev == makedev(1, 3)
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
