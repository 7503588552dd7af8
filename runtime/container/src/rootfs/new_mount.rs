//! Making a mount of a file system, not a bind.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::mount::MountFlags;

use super::root::Root;
use crate::{Context, Result};

/// The arguments of `mount(2)`.
pub struct NewMount<'a> {
    pub source: &'a Path,
    pub kind: &'a str,
    pub flags: u64,
    pub data: Vec<String>,
}

impl<'a> NewMount<'a> {
    pub fn of_kind(kind: &'a str, flags: u64, data: &str) -> Self {
        let (source, data) = (Path::new(kind), vec![data.to_owned()]);
        Self {
            source,
            kind,
            flags,
            data,
        }
    }

    pub fn label(&mut self, label: Option<&String>) {
        self.data
            .extend(label.map(|label| format!("context=\"{label}\"")));
    }

    /// Mounts on "." after entering the directory, which needs neither a name nor /proc. The
    /// descriptor-based calls would cut options at 256 bytes, too short for overlayfs.
    /// Returns the new mount.
    pub fn mount_on(&self, directory: &OwnedFd) -> Result<OwnedFd> {
        let data = CString::new(self.data.join(",")).action("encode the mount's options")?;
        let flags = MountFlags::from_bits_retain(
            u32::try_from(self.flags).expect("mount flags have 32 bits"),
        );
        rustix::process::fchdir(directory)
            .and_then(|()| {
                rustix::mount::mount(self.source, ".", self.kind, flags, data.as_c_str())
            })
            .with_action(|| format!("mount {}", self.kind))?;
        Root::mounted_on(directory.try_clone().action("duplicate a descriptor")?)
    }
}
