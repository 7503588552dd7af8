//! The container's file system, mounted by name.
//!
//! Names are resolved under `chroot`, with the working directory left outside: an absolute path is
//! the container's, and a relative one the agent's. A link that is swapped meanwhile can reach
//! only what the host has shared with the same sandbox.

use std::ffi::CString;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Component, Path, PathBuf};

use oci_spec::runtime::{Linux, Mount, Spec};
use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat, open};
use rustix::io::Errno;
use rustix::mount::{
    MountFlags, MountPropagationFlags as Propagation, UnmountFlags, mount, mount_bind,
    mount_bind_recursive, mount_change, mount_remount, unmount,
};
use rustix::process::{chdir, chroot, pivot_root, umask};

use super::cgroup::Cgroups;
use crate::rootfs::{DEVICE_LINKS, Node, copy_contents, devices_of, make_node};
use crate::spec::SpecExt;
use crate::spec::mount_options::{MountOptions, Reach};
use crate::{Context, Error, Result};

const MAX_LINKS: u32 = 40;
const BOOT_ID: &str = "sys/kernel/random/boot_id";
/// The flags that gVisor has, each with its mount attribute.
const FLAGS: [(MountFlags, u64); 5] = [
    (MountFlags::RDONLY, libc::MOUNT_ATTR_RDONLY),
    (MountFlags::NOSUID, libc::MOUNT_ATTR_NOSUID),
    (MountFlags::NODEV, libc::MOUNT_ATTR_NODEV),
    (MountFlags::NOEXEC, libc::MOUNT_ATTR_NOEXEC),
    (MountFlags::NOATIME, libc::MOUNT_ATTR_NOATIME),
];

/// Mounts that become read-only once they have been filled, with their flags.
pub struct Unsealed(Vec<(PathBuf, MountFlags)>);

/// Makes the spec's mounts and devices in the caller's new mount namespace, and enters them.
pub fn enter(spec: &Spec, cgroups: &Cgroups) -> Result<Unsealed> {
    umask(Mode::empty());
    let rootfs = spec.rootfs()?;
    mount_bind_recursive(rootfs, rootfs)
        .and_then(|()| chdir("/"))
        .and_then(|()| chroot(rootfs))
        .action("enter the rootfs")?;
    let mut unsealed = Unsealed(Vec::new());
    for entry in spec.mount_list() {
        add(entry, cgroups, &mut unsealed).map_err(|error| {
            let source = entry.source().as_deref().unwrap_or(Path::new("none"));
            let at = entry.destination();
            Error::Reported(format!(
                "error mounting {source:?} to rootfs at {at:?}: {error}"
            ))
        })?;
    }
    add_devices(spec)?;
    // Whatever is wrong with it shows when the process enters it.
    let _ = ensure(spec.first_process()?.cwd(), Node::Directory);
    chroot(".")
        .and_then(|()| chdir(rootfs))
        .and_then(|()| pivot_root(".", "."))
        .and_then(|()| unmount(".", UnmountFlags::DETACH))
        .and_then(|()| chdir("/"))
        .action("pivot_root")?;
    Ok(unsealed)
}

pub fn bind_console(terminal: &Path) -> Result<()> {
    let target = ensure("/dev/console".as_ref(), Node::File)?;
    mount_bind(terminal, target).action("mount /dev/console")
}

impl Unsealed {
    /// Hides and write-protects what the spec lists.
    pub fn seal(mut self, spec: &Spec) -> Result<()> {
        let present = |list: fn(&Linux) -> &Option<Vec<String>>| {
            (spec.linux_list(list).iter()).flat_map(fs::canonicalize)
        };
        for path in present(Linux::readonly_paths) {
            if path.parent().is_some() {
                mount_bind_recursive(&path, &path)
                    .with_action(|| format!("can't make {path:?} read-only"))?;
            }
            self.0.push((path.clone(), flags_at(&path)?));
        }
        if spec.root().as_ref().and_then(|root| root.readonly()) == Some(true) {
            self.0.push(("/".into(), MountFlags::empty()));
        }
        for (path, flags) in self.0 {
            mount_remount(&path, flags | MountFlags::BIND | MountFlags::RDONLY, "")
                .with_action(|| format!("can't make {path:?} read-only"))?;
        }
        for path in present(Linux::masked_paths) {
            let masked = match path.parent() {
                None => Err(Errno::INVAL),
                Some(_) if path.is_dir() => {
                    mount("tmpfs", &path, "tmpfs", MountFlags::RDONLY, None)
                }
                Some(_) => mount_bind("/dev/null", &path),
            };
            masked.with_action(|| format!("can't mask {path:?}"))?;
        }
        Ok(())
    }
}

fn flags_at(path: &Path) -> Result<MountFlags> {
    let system = rustix::fs::statvfs(path).with_action(|| format!("inspect {path:?}"))?;
    let kept = MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC;
    let bits = u32::try_from(system.f_flag.bits()).unwrap_or(0);
    Ok(MountFlags::from_bits_truncate(bits) & kept)
}

/// One of the agent's own paths.
fn outside(path: &Path) -> &Path {
    path.strip_prefix("/").unwrap_or(path)
}

fn add(entry: &Mount, cgroups: &Cgroups, unsealed: &mut Unsealed) -> Result<()> {
    let options = MountOptions::of(entry);
    // Each share of the host's is one mount here, so a recursive flag is an ordinary one.
    let (top, tree) = (options.attributes, options.recursive_attributes);
    let attributes = top.set & !tree.clear | tree.set;
    let asked = FLAGS.into_iter().filter(|(_, bit)| attributes & bit != 0);
    let flags: MountFlags = asked.map(|(flag, _)| flag).collect();
    if attributes & libc::MOUNT_ATTR_NOSYMFOLLOW != 0 {
        return Err(Error::Refused("gVisor has no nosymfollow".into()));
    }

    let source = entry.source().clone().unwrap_or_default();
    let is_file = options.is_bind() && !outside(&source).is_dir();
    let node = if is_file { Node::File } else { Node::Directory };
    let existed = entry.destination().exists();
    let target = ensure(entry.destination(), node)?;
    if target.parent().is_none() {
        let at = entry.destination();
        return Err(Error::Refused(format!(
            "{at:?} leads to the top of the rootfs"
        )));
    }
    let kind = entry.typ().as_deref().unwrap_or_default();
    let is_filled = options.is_read_only_later(entry) || kind.starts_with("cgroup");
    if options.is_bind() {
        // Docker adds its hint about files and folders when it sees these words.
        if target.is_dir() == is_file {
            return Err(Errno::NOTDIR).action("mount");
        }
        bind(outside(&source), &target, flags)?;
    } else if is_filled {
        file_system(
            entry,
            &options,
            &target,
            flags - MountFlags::RDONLY,
            existed,
        )?;
        if kind.starts_with("cgroup") {
            for (controller, dir) in cgroups.each() {
                let place = ensure(&target.join(controller), Node::Directory)?;
                bind(outside(&dir), &place, flags)?;
            }
        }
        if flags.contains(MountFlags::RDONLY) {
            unsealed.0.push((target.clone(), flags));
        }
    } else {
        file_system(entry, &options, &target, flags, existed)?;
    }
    if kind == "proc" && !options.is_bind() {
        // gVisor makes one up for each mount, and programs tell kernels apart by it.
        let own = Path::new("proc").join(BOOT_ID);
        bind(&own, &target.join(BOOT_ID), MountFlags::empty())?;
    }
    for &(flag, reach) in &options.propagation {
        let mut change = Propagation::from_bits_retain(u32::try_from(flag).unwrap_or(0));
        change.set(Propagation::REC, reach == Reach::Tree);
        mount_change(&target, change).action("set the mount's propagation")?;
    }
    Ok(())
}

fn bind(source: &Path, target: &Path, flags: MountFlags) -> Result<()> {
    mount_bind(source, target).action("mount")?;
    if flags.is_empty() {
        return Ok(());
    }
    mount_remount(target, flags | MountFlags::BIND, "").action("set the mount's flags")
}

fn file_system(
    entry: &Mount,
    options: &MountOptions,
    target: &Path,
    flags: MountFlags,
    existed: bool,
) -> Result<()> {
    let (kind, mut data) = match entry.typ().as_deref().unwrap_or_default() {
        "cgroup" | "cgroup2" => ("tmpfs", vec!["mode=755".to_owned()]),
        kind => (kind, options.data.clone()),
    };
    let open_target = || -> Result<OwnedFd> {
        let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
        open(target, flags, Mode::empty()).action("open the mount point")
    };
    let covered = (kind == "tmpfs" && existed).then(open_target).transpose()?;
    if let Some(covered) = &covered {
        let mode = rustix::fs::fstat(covered).action("inspect the mount point")?;
        data.insert(0, format!("mode={:o}", mode.st_mode & 0o7777));
    }
    if kind == "devpts" {
        // gVisor would give the terminals' mode to the folder.
        data.push("mode=755".into());
    }
    let text = CString::new(data.join(",")).action("pass the options")?;
    let source = entry.source().as_deref().unwrap_or(Path::new(kind));
    match mount(source, target, kind, flags, &*text) {
        Err(Errno::NODEV) => Err(Error::Refused(format!("gVisor has no {kind}"))),
        Err(Errno::INVAL) => Err(Error::Refused(format!(
            "gVisor's {kind} does not take the options {:?}",
            options.data.join(",")
        ))),
        other => other.action("mount"),
    }?;
    if let Some(covered) = covered.filter(|_| options.copy_up) {
        copy_contents(&covered, &open_target()?, &mut { u64::MAX }).action("tmpcopyup")?;
    }
    Ok(())
}

fn add_devices(spec: &Spec) -> Result<()> {
    for device in devices_of(spec) {
        let parent = device.path().parent().unwrap_or(Path::new("/"));
        let dir = fs::File::open(ensure(parent, Node::Directory)?);
        let dir = dir.with_action(|| format!("open {}", parent.display()))?;
        match make_node(&dir, &device) {
            Err(error) if error.is(Errno::EXIST) => {}
            other => other?,
        }
    }
    for (name, target) in DEVICE_LINKS.into_iter().filter(|(name, _)| *name != "core") {
        match std::os::unix::fs::symlink(target, Path::new("/dev").join(name)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            other => other.with_action(|| format!("create /dev/{name}"))?,
        }
    }
    Ok(())
}

/// Returns `path` without links, and makes what is missing. A link counts by its text, so that
/// one in /proc does not lead out of the root.
fn ensure(path: &Path, node: Node) -> Result<PathBuf> {
    let mut links = MAX_LINKS;
    walk("/".into(), path, node, &mut links).with_action(|| format!("create {}", path.display()))
}

fn walk(mut place: PathBuf, path: &Path, node: Node, links: &mut u32) -> io::Result<PathBuf> {
    let mut parts = path.components().peekable();
    while let Some(part) = parts.next() {
        let node = parts.peek().map_or(node, |_| Node::Directory);
        match part {
            Component::RootDir => place = "/".into(),
            Component::ParentDir => drop(place.pop()),
            Component::Normal(name) => {
                let next = place.join(name);
                place = match fs::read_link(&next) {
                    Ok(target) => {
                        *links = links.checked_sub(1).ok_or(Errno::LOOP)?;
                        walk(place, &target, node, links)?
                    }
                    Err(error) if error.kind() == ErrorKind::InvalidInput => next,
                    Err(error) if error.kind() == ErrorKind::NotFound => make(next, node)?,
                    Err(error) => return Err(error),
                };
            }
            Component::CurDir | Component::Prefix(_) => {}
        }
    }
    Ok(place)
}

fn make(path: PathBuf, node: Node) -> io::Result<PathBuf> {
    let mode = Mode::from_raw_mode(0o755);
    let made = match node {
        Node::Directory => rustix::fs::mkdir(&path, mode),
        Node::File => mknodat(CWD, &path, FileType::RegularFile, mode, 0),
    };
    match made {
        Ok(()) | Err(Errno::EXIST) => Ok(path),
        Err(errno) => Err(errno.into()),
    }
}
