//! One entry of the spec's `mounts`.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use oci_spec::runtime::{Linux, Mount, Spec};
use rustix::fs::{FileType, Mode, OFlags, PROC_SUPER_MAGIC, fstat, fstatfs, openat};
use rustix::io::Errno;

use super::new_mount::NewMount;
use super::root::{Node, Root, file_type};
use super::{bind, cgroupfs, copy_up};
use crate::cgroup::Cgroup;
use crate::spec::SpecExt;
use crate::spec::mount_options::{MountOptions, Reach};
use crate::sys::MountChange;
use crate::{Context, Error, Result};

/// The files in /proc that lxcfs and its like replace. Nothing relies on them for safety.
const REPLACEABLE_IN_PROC: [&str; 11] = [
    "/proc/cpuinfo",
    "/proc/diskstats",
    "/proc/loadavg",
    "/proc/meminfo",
    "/proc/net/dev",
    "/proc/slabinfo",
    "/proc/stat",
    "/proc/swaps",
    "/proc/sys/crypto/fips_enabled",
    "/proc/sys/kernel/ns_last_pid",
    "/proc/uptime",
];

pub struct Mounter<'a> {
    pub spec: &'a Spec,
    pub root: &'a Root,
    pub cgroup: &'a Cgroup,
}

impl Mounter<'_> {
    /// Returns the new mount. Looked up again by name, it could be another: the path may lead
    /// through what has just been covered.
    pub fn mount(
        &self,
        mount: &Mount,
        privileged_source: &dyn Fn() -> Result<OwnedFd>,
    ) -> Result<OwnedFd> {
        let options = MountOptions::of(mount);
        let mounted = if options.is_bind() {
            self.bind(mount, &options, privileged_source)?
        } else {
            let mounted = self.file_system(mount, &options)?;
            options
                .recursive_attributes
                .apply(&mounted, true)
                .action("set the mount's flags")?;
            mounted
        };
        for &(propagation, reach) in &options.propagation {
            let change = MountChange {
                propagation,
                ..MountChange::default()
            };
            change
                .apply(&mounted, reach == Reach::Tree)
                .action("set the mount's propagation")?;
        }
        Ok(mounted)
    }

    fn bind(
        &self,
        mount: &Mount,
        options: &MountOptions,
        privileged_source: &dyn Fn() -> Result<OwnedFd>,
    ) -> Result<OwnedFd> {
        let is_remount = options.flags & libc::MS_REMOUNT != 0;
        let source = mount.source().as_deref().unwrap_or(Path::new(""));
        let tree = match options.idmap {
            _ if is_remount => self.root.find(mount.destination())?,
            Some(_) => privileged_source()?,
            None => match bind::clone_source(source, options) {
                Err(error) if error.is(Errno::ACCESS) => privileged_source()?,
                other => other?,
            },
        };
        bind::set_flags(&tree, options.attributes)
            .and_then(|()| options.recursive_attributes.apply(&tree, true))
            .action("set the mount's flags")?;
        if is_remount {
            return Ok(tree);
        }
        let node = if file_type(&tree)? == FileType::Directory {
            Node::Directory
        } else {
            Node::File
        };
        let target = self.target(mount.destination(), node, is_procfs(&tree))?;
        if (file_type(&target)? == FileType::Directory) != (node == Node::Directory) {
            // Docker adds its hint about files and folders when it sees these words.
            return Err(Errno::NOTDIR).action("mount");
        }
        bind::attach(&tree, &target).action("mount")?;
        Ok(tree)
    }

    fn file_system(&self, mount: &Mount, options: &MountOptions) -> Result<OwnedFd> {
        let (destination, kind) = (
            mount.destination(),
            mount.typ().as_deref().unwrap_or_default(),
        );
        let existing = self
            .root
            .open_file(destination, OFlags::PATH | OFlags::NOFOLLOW)
            .ok();
        // A link there could move /proc out from under the masks (CVE-2019-19921, CVE-2023-28642).
        let is_kernel_view = matches!(kind, "proc" | "sysfs");
        if is_kernel_view
            && existing
                .as_ref()
                .is_some_and(|fd| file_type(fd).ok() != Some(FileType::Directory))
        {
            return Err(Error::Refused(format!(
                "filesystem {kind:?} must be mounted on ordinary directory"
            )));
        }
        let mut target = self.target(destination, Node::Directory, kind == "proc")?;
        if is_kernel_view {
            // The link may have been planted since we looked.
            let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW;
            target = self.root.open_file(destination, flags)?;
        }
        let mut new = NewMount {
            source: mount.source().as_deref().unwrap_or(Path::new(kind)),
            kind,
            flags: options.flags,
            data: options.data.clone(),
        };
        if options.is_read_only_later(mount) {
            new.flags &= !libc::MS_RDONLY;
        }
        if kind == "tmpfs" && existing.is_some() {
            let mode = fstat(&target).action("inspect the mount point")?.st_mode & 0o7777;
            new.data.insert(0, format!("mode={mode:o}"));
        }
        if matches!(kind, "tmpfs" | "devpts") {
            new.label(self.spec.linux_field(Linux::mount_label));
        }
        match kind {
            "cgroup" => cgroupfs::mount(self.spec, self.cgroup, target, options),
            "tmpfs" if options.copy_up => {
                let flags = OFlags::DIRECTORY | OFlags::CLOEXEC;
                let covered = openat(&target, ".", flags, Mode::empty()).action("tmpcopyup")?;
                let mounted = new.mount_on(&target)?;
                let limit = (self.spec.resources()).and_then(|all| all.memory().as_ref()?.limit());
                let limit = limit.filter(|bytes| *bytes > 0);
                let room = &mut limit.map_or(u64::MAX, i64::unsigned_abs);
                copy_up::copy_contents(&covered, &mounted, room).action("tmpcopyup")?;
                Ok(mounted)
            }
            _ => new.mount_on(&target),
        }
    }

    /// A mount in /proc could fake the files that the container's programs trust.
    fn target(&self, destination: &Path, node: Node, source_is_procfs: bool) -> Result<OwnedFd> {
        let target = self.root.ensure(destination, node)?;
        let absolute = Path::new("/").join(destination);
        // An exec would take a mount on the root for the root, and so miss the masks.
        if absolute.parent().is_some() && self.root.is(&target)? {
            return Err(Error::Refused(format!(
                "{destination:?} leads to the top of the rootfs"
            )));
        }
        let allowed = if absolute == Path::new("/proc") {
            source_is_procfs
        } else {
            !is_procfs(&target)
                || REPLACEABLE_IN_PROC
                    .iter()
                    .any(|path| absolute == Path::new(path))
        };
        if allowed {
            Ok(target)
        } else {
            Err(Error::Refused(format!(
                "{destination:?} cannot be mounted because it is inside /proc"
            )))
        }
    }
}

fn is_procfs(fd: impl AsFd) -> bool {
    fstatfs(fd).is_ok_and(|fs| fs.f_type == PROC_SUPER_MAGIC)
}
