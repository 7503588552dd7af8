//! Extended attributes: `user.*`, ACLs, file capabilities, and a `trusted.*` of the guest's own.

use std::borrow::Cow;
use std::ffi::CStr;
use std::os::fd::OwnedFd;

use fuse_backend_rs::api::filesystem::{Context, GetxattrReply, ListxattrReply};
use rustix::buffer::spare_capacity;
use rustix::fs::{self, XattrFlags};
use rustix::io::{Errno, Result};

use super::Share;
use crate::limits::MAX_XATTR_BYTES;
use crate::nodes::NodeId;

const DEFAULT_ACL: &str = "system.posix_acl_default";
const PASSED: [&str; 3] = [
    "security.capability",
    "system.posix_acl_access",
    DEFAULT_ACL,
];
/// With the real `trusted.*` a guest could steer the host's overlay. Its own overlays need such
/// attributes, so they are stored behind this.
const DISGUISE: &[u8] = b"user.runtier.";

/// The name under which the host has the guest's attribute. A name that the guest may not use gets
/// `refusal`: with `security.*` it could relabel files for the host's security modules.
fn host_name(name: &[u8], refusal: Errno) -> Result<Cow<'_, [u8]>> {
    match name {
        _ if name.starts_with(DISGUISE) => Err(refusal),
        _ if name.starts_with(b"user.") => Ok(name.into()),
        _ if PASSED.map(str::as_bytes).contains(&name) => Ok(name.into()),
        _ if name.starts_with(b"trusted.") => Ok([DISGUISE, name].concat().into()),
        _ if name.starts_with(b"security.") => Err(refusal),
        _ => Err(Errno::OPNOTSUPP),
    }
}

/// The reverse, for a listing. Linux lists `trusted.*` only to root.
fn guest_name<'a>(stored: &'a [u8], caller: &Context) -> Option<&'a [u8]> {
    let name = stored.strip_prefix(DISGUISE).filter(|_| caller.uid == 0);
    let name = name.unwrap_or(stored);
    (*host_name(name, Errno::NODATA).ok()? == *stored).then_some(name)
}

fn count(bytes: usize) -> Result<u32> {
    u32::try_from(bytes).map_err(|_| Errno::TOOBIG)
}

impl Share {
    pub(super) fn has_default_acl(&self, directory: &OwnedFd) -> Result<bool> {
        match fs::getxattr_query(self.proc_self_fd.name(directory), DEFAULT_ACL) {
            Err(Errno::NODATA | Errno::OPNOTSUPP) => Ok(false),
            length => length.map(|_| true),
        }
    }

    /// A `size` of zero asks for the length alone.
    pub(super) fn xattr(&self, id: NodeId, name: &CStr, size: u32) -> Result<GetxattrReply> {
        let name = host_name(name.to_bytes(), Errno::NODATA)?;
        let (file, _) = self.path_and_kind(id)?;
        let path = self.proc_self_fd.name(&file);
        if size == 0 {
            return count(fs::getxattr_query(path, &*name)?).map(GetxattrReply::Count);
        }
        let mut value = vec![0; MAX_XATTR_BYTES.min(size as usize)];
        let length = fs::getxattr(path, &*name, &mut value[..])?;
        value.truncate(length);
        Ok(GetxattrReply::Value(value))
    }

    pub(super) fn xattr_names(
        &self,
        caller: &Context,
        id: NodeId,
        size: u32,
    ) -> Result<ListxattrReply> {
        let (file, _) = self.path_and_kind(id)?;
        let mut all = Vec::with_capacity(MAX_XATTR_BYTES);
        fs::listxattr(self.proc_self_fd.name(&file), spare_capacity(&mut all))?;
        let mut visible = Vec::new();
        for name in all.split(|&byte| byte == 0) {
            if let Some(name) = guest_name(name, caller) {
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
        let name = host_name(name.to_bytes(), Errno::PERM)?;
        let (_own, (file, _)) = (self.own_change_to(id), self.path_and_kind(id)?);
        let flags = XattrFlags::from_bits_retain(flags);
        fs::setxattr(self.proc_self_fd.name(&file), &*name, value, flags)
    }

    pub(super) fn remove_xattr(&self, id: NodeId, name: &CStr) -> Result<()> {
        let name = host_name(name.to_bytes(), Errno::PERM)?;
        let (_own, (file, _)) = (self.own_change_to(id), self.path_and_kind(id)?);
        fs::removexattr(self.proc_self_fd.name(&file), &*name)
    }
}
