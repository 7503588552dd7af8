//! The container's file system.
//!
//! Another container may share a volume with this one and swap files while we work. So every target
//! is opened once, inside the root, and used by descriptor from then on.

mod bind;
mod cgroupfs;
mod copy_up;
mod devices;
mod mounts;
mod new_mount;
mod pivot;
mod restrict;
mod root;
mod sysctl;

use std::os::fd::OwnedFd;
use std::path::Path;

use oci_spec::runtime::{Linux, LinuxNamespaceType, Spec};
use rustix::fs::Mode;

pub(crate) use bind::open_source_for;
pub use bind::{attach, clone_tree};
pub(crate) use copy_up::copy_contents;
pub(crate) use devices::{LINKS as DEVICE_LINKS, devices_of, make_node};
pub use pivot::pivot_into;
pub use root::{Node, Root};
pub(crate) use sysctl::{open_procfs, path_of as sysctl_path, write_some as write_sysctls};

use crate::cgroup::Cgroup;
use crate::spec::SpecExt;
use crate::spec::mount_options::MountOptions;
use crate::sys::MountChange;
use crate::{Context, Error, Result};

/// Fetches the source of the mount with this index from a process with the host's privileges.
type SourceOpener<'a> = &'a dyn Fn(usize) -> Result<OwnedFd>;

pub(crate) struct Rootfs<'a> {
    spec: &'a Spec,
    root: Root,
    /// Mounts that become read-only once we have filled them.
    unsealed: Vec<(&'a Path, OwnedFd)>,
}

impl<'a> Rootfs<'a> {
    /// Makes the spec's mounts and devices, and leaves the caller standing in the new root.
    pub fn mount(spec: &'a Spec, cgroup: &Cgroup, open_source: SourceOpener<'_>) -> Result<Self> {
        rustix::process::umask(Mode::empty());
        let path = spec.rootfs()?;
        pivot::prepare(spec, path)?;
        let mut root = Root::open(path)?;
        let mut unsealed = Vec::new();
        for (index, mount) in spec.mount_list().iter().enumerate() {
            let mounter = mounts::Mounter {
                spec,
                root: &root,
                cgroup,
            };
            let mounted = mounter
                .mount(mount, &|| open_source(index))
                .map_err(|error| {
                    let source = mount.source().as_deref().unwrap_or(Path::new("none"));
                    Error::Reported(format!(
                        "error mounting {source:?} to rootfs at {:?}: {error}",
                        mount.destination()
                    ))
                })?;
            if MountOptions::of(mount).is_read_only_later(mount) {
                unsealed.push((mount.destination().as_path(), mounted));
            }
            // A mount on the root itself hides the directory that we hold.
            if mount.destination().parent().is_none() {
                root = Root::open(path)?;
            }
        }
        devices::populate(spec, &root)?;
        rustix::process::fchdir(&root).action("enter the rootfs")?;
        Ok(Self {
            spec,
            root,
            unsealed,
        })
    }

    /// Makes it the root, and lets go of the host's.
    pub fn enter(self, no_pivot: bool) -> Result<Self> {
        pivot::enter(self.spec, &self.root, no_pivot)?;
        let root = Root::open(Path::new("/"))?;
        devices::reopen_null_stdio(&root)?;
        let cwd = self.spec.first_process()?.cwd();
        // Whatever is wrong with it shows when the process enters it.
        let _ = root.ensure(cwd, Node::Directory);
        Ok(Self { root, ..self })
    }

    pub fn bind_console(&self, terminal: &OwnedFd) -> Result<()> {
        let target = self.root.ensure(Path::new("/dev/console"), Node::File)?;
        clone_tree(terminal, "", false)
            .and_then(|console| attach(&console, &target))
            .action("mount /dev/console")
    }

    pub fn ignore_file_capabilities(&self) -> Result<()> {
        let change = MountChange::setting(libc::MOUNT_ATTR_NOSUID);
        (change.apply(&self.root, true)).action("make every mount nosuid")
    }

    /// Writes the sysctls, then hides and write-protects what the spec lists.
    pub fn seal(self) -> Result<()> {
        let (spec, root) = (self.spec, &self.root);
        sysctl::write_all(spec)?;
        restrict::make_read_only(root, spec.linux_list(Linux::readonly_paths))?;
        restrict::mask(
            root,
            spec.linux_list(Linux::masked_paths),
            spec.linux_field(Linux::mount_label),
        )?;
        if spec.namespace(LinuxNamespaceType::Mount).is_some() {
            pivot::set_root_propagation(spec)?;
        }
        let read_only = MountChange::setting(libc::MOUNT_ATTR_RDONLY);
        for (destination, mount) in &self.unsealed {
            read_only
                .apply(mount, false)
                .with_action(|| format!("make {destination:?} read-only"))?;
        }
        if spec
            .root()
            .as_ref()
            .is_some_and(|root| root.readonly() == Some(true))
        {
            read_only
                .apply(root, false)
                .action("make the root read-only")?;
        }
        Ok(())
    }
}
