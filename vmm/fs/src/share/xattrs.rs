//! Extended attributes: `user.*` and file capabilities, on regular files and directories.

use std::ffi::CStr;
use std::os::fd::OwnedFd;

use fuse_backend_rs::api::filesystem::{GetxattrReply, ListxattrReply};
use rustix::buffer::spare_capacity;
use rustix::fs::{self, FileType, OFlags, XattrFlags};
use rustix::io::{Errno, Result};

use super::{Share, lock};
use crate::limits::MAX_XATTR_BYTES;
use crate::nodes::NodeId;

/// With `trusted.*` a guest could steer the host's overlay, and with `security.*` relabel files
/// for the host's security modules. Those get `refusal`. ACLs are reported as unsupported, since
/// the guest would not enforce them.
fn check_name(name: &[u8], refusal: Errno) -> Result<()> {
    if name.starts_with(b"user.") || name == b"security.capability" {
        Ok(())
    } else if name.starts_with(b"trusted.") || name.starts_with(b"security.") {
        Err(refusal)
    } else {
        Err(Errno::OPNOTSUPP)
    }
}

fn count(bytes: usize) -> Result<u32> {
    u32::try_from(bytes).map_err(|_| Errno::TOOBIG)
}

impl Share {
    /// Linux has no such calls for an `O_PATH` descriptor, so the file has to be opened. The
    /// kinds that must not be opened cannot have `user.*` attributes anyway.
    fn open_for_xattrs(&self, id: NodeId) -> Result<Option<OwnedFd>> {
        let mut nodes = lock(&self.nodes);
        let kind = nodes.get(id)?.kind;
        if !matches!(kind, FileType::RegularFile | FileType::Directory) {
            return Ok(None);
        }
        let path = nodes.descriptor(id)?;
        self.proc_self_fd
            .open(&path, kind, OFlags::RDONLY)
            .map(Some)
    }

    /// A `size` of zero asks for the length alone.
    pub(super) fn xattr(&self, id: NodeId, name: &CStr, size: u32) -> Result<GetxattrReply> {
        check_name(name.to_bytes(), Errno::NODATA)?;
        let file = self.open_for_xattrs(id)?.ok_or(Errno::NODATA)?;
        let mut value = Vec::with_capacity(MAX_XATTR_BYTES);
        fs::fgetxattr(file, name, spare_capacity(&mut value))?;
        match count(value.len())? {
            length if size == 0 => Ok(GetxattrReply::Count(length)),
            length if length > size => Err(Errno::RANGE),
            _ => Ok(GetxattrReply::Value(value)),
        }
    }

    pub(super) fn xattr_names(&self, id: NodeId, size: u32) -> Result<ListxattrReply> {
        let mut all = Vec::with_capacity(MAX_XATTR_BYTES);
        if let Some(file) = self.open_for_xattrs(id)? {
            fs::flistxattr(file, spare_capacity(&mut all))?;
        }
        let mut visible = Vec::new();
        for name in all.split(|&byte| byte == 0) {
            if check_name(name, Errno::NODATA).is_ok() {
                visible.extend_from_slice(name);
                visible.push(0);
            }
        }
        match count(visible.len())? {
            length if size == 0 => Ok(ListxattrReply::Count(length)),
            length if length > size => Err(Errno::RANGE),
            _ => Ok(ListxattrReply::Names(visible)),
        }
    }

    pub(super) fn set_xattr(
        &self,
        id: NodeId,
        name: &CStr,
        value: &[u8],
        flags: u32,
    ) -> Result<()> {
        check_name(name.to_bytes(), Errno::PERM)?;
        let file = self.open_for_xattrs(id)?.ok_or(Errno::PERM)?;
        fs::fsetxattr(file, name, value, XattrFlags::from_bits_retain(flags))
    }

    pub(super) fn remove_xattr(&self, id: NodeId, name: &CStr) -> Result<()> {
        check_name(name.to_bytes(), Errno::PERM)?;
        fs::fremovexattr(self.open_for_xattrs(id)?.ok_or(Errno::PERM)?, name)
    }
}
