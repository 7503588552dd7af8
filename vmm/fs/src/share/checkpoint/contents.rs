//! Making sure that the root's open files still hold what the guest has read and written.
//!
//! A volume is there to be changed from outside, so the guest only drops its pages of those files.

use std::ffi::CStr;
use std::io;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use crate::Error;
use crate::checksum;
use crate::host::{Status, is_on_read_only_volume};
use crate::nodes::{NodeId, Nodes, Survey, Table};
use crate::share::Share;
use crate::state::{Record, SavedContents};

const CONTAINER_ROOT: &CStr = c"0";

impl Share {
    pub(super) fn contents(
        &self,
        nodes: &Nodes,
        node: NodeId,
        survey: &Survey,
        has_root: bool,
    ) -> io::Result<Option<Record>> {
        let is_in_root = (nodes.top_name(node, survey)).is_some_and(|top| **top == *CONTAINER_ROOT);
        let kind = nodes.get(node)?.kind;
        let path = nodes.held_descriptor(node);
        let Some(path) = path.filter(|_| is_in_root && kind == FileType::RegularFile) else {
            return Ok(None);
        };
        // Of a read-only root that is no overlay, a snapshot has only the names and sizes.
        if has_root && !is_on_read_only_volume(&path) {
            return Ok(Some(Record::SameContents(node)));
        }
        let status = Status::of(&path)?;
        let file = (self.proc_self_fd).open(&path, kind, OFlags::RDONLY | OFlags::NOATIME)?;
        Ok(Some(Record::Contents(SavedContents {
            node,
            size: status.0.stx_size,
            stamp: (status.0.stx_ino, status.changed()),
            checksum: checksum(file)?,
        })))
    }

    pub(super) fn keep_contents(nodes: &mut Table, node: NodeId) -> Result<(), Errno> {
        let status = Status::of(&nodes.descriptor(node)?)?;
        nodes.get_mut(node)?.view.note_same_contents(&status);
        Ok(())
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
