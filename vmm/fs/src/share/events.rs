//! Telling the guest of the host's changes, and not of its own.

use rustix::fs::inotify::ReadFlags;
use rustix::io::Result;

use super::Share;
use crate::host::Status;
use crate::name::Name;
use crate::nodes::NodeId;
use crate::watches::{Event, OwnChange, Place};

const CONTENTS: ReadFlags = ReadFlags::MODIFY
    .union(ReadFlags::ATTRIB)
    .union(ReadFlags::CLOSE_WRITE);

impl Share {
    pub fn watch(&self, id: NodeId) -> Result<()> {
        let (file, _) = self.path_and_kind(id)?;
        self.watches.add(id, self.proc_self_fd.name(&file))
    }

    pub(super) fn forget_node(&self, id: NodeId, count: u64) {
        let mut nodes = self.nodes();
        nodes.forget(id, count);
        if self.watches.is_in_use() && !nodes.get(id).is_ok_and(|node| node.lookups > 0) {
            self.watches.remove(id);
        }
    }

    pub(super) fn own_change_to(&self, id: NodeId) -> Option<OwnChange<'_>> {
        if !self.watches.is_in_use() {
            return None;
        }
        let at = self.nodes().get(id).ok()?.location.clone();
        let mut own = vec![(Place(id, None), CONTENTS | ReadFlags::MOVE_SELF)];
        own.extend(at.map(|at| (Place(at.parent, Some(at.name)), CONTENTS)));
        self.watches.expect(own)
    }

    pub(super) fn own_change_at(&self, parent: NodeId, name: Name) -> Option<OwnChange<'_>> {
        if !self.watches.is_in_use() {
            return None;
        }
        let place = Place(parent, Some(name.as_c_str().into()));
        self.watches.expect(vec![(place, ReadFlags::all())])
    }

    /// Whether the event is for the last name of a file. The host itself would say so only once
    /// the server had closed its descriptor.
    pub fn is_removal(&self, event: &Event) -> bool {
        let Place(id, None) = event.place else {
            return false;
        };
        let file = self.nodes().held_descriptor(id);
        let file = file.filter(|_| event.flags.contains(ReadFlags::ATTRIB));
        (file.and_then(|file| Status::of(file).ok())).is_some_and(|it| it.0.stx_nlink == 0)
    }
}
