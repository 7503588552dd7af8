//! Making sure that the root's open files still hold what the guest has read and written.
//!
//! A volume is there to be changed from outside, so the guest only drops its pages of those files.

use std::ffi::CStr;
use std::io;

use rustix::fs::{FileType, OFlags};

use crate::Error;
use crate::checksum;
use crate::host::Status;
use crate::nodes::{NodeId, Nodes, Survey, Table};
use crate::share::Share;
use crate::state::SavedContents;

const CONTAINER_ROOT: &CStr = c"0";

impl Share {
    pub(super) fn contents(
        &self,
        nodes: &Nodes,
        node: NodeId,
        survey: &Survey,
    ) -> io::Result<Option<SavedContents>> {
        let is_in_root = (nodes.top_name(node, survey)).is_some_and(|top| **top == *CONTAINER_ROOT);
        let kind = nodes.get(node)?.kind;
        let path = nodes.held_descriptor(node);
        let Some(path) = path.filter(|_| is_in_root && kind == FileType::RegularFile) else {
            return Ok(None);
        };
        let status = Status::of(&path)?;
        let file = (self.proc_self_fd).open(&path, kind, OFlags::RDONLY | OFlags::NOATIME)?;
        Ok(Some(SavedContents {
            node,
            size: status.0.stx_size,
            stamp: (status.0.stx_ino, status.changed()),
            checksum: checksum(file)?,
        }))
    }

    pub(super) fn check_contents(
        &self,
        nodes: &mut Table,
        saved: &SavedContents,
    ) -> Result<(), Error> {
        let name = nodes.describe(saved.node);
        let mut compare = || {
            let (path, kind) = (nodes.descriptor(saved.node)?, nodes.get(saved.node)?.kind);
            let status = Status::of(&path)?;
            let open = || (self.proc_self_fd).open(&path, kind, OFlags::RDONLY | OFlags::NOATIME);
            let is_same = status.0.stx_size == saved.size
                && ((status.0.stx_ino, status.changed()) == saved.stamp
                    || checksum(open()?)? == saved.checksum);
            nodes.get_mut(saved.node)?.view.note_same_contents(&status);
            io::Result::Ok(is_same)
        };
        match compare() {
            Ok(true) => Ok(()),
            Ok(false) => Err(Error::Changed(name)),
            Err(cause) => Err(Error::Reopen(name, cause)),
        }
    }
}
