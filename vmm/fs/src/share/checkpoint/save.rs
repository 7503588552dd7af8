//! Writing the state. Everything is borrowed immutably, so a failure leaves no trace.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, RawFd};

use fuse_backend_rs::api::filesystem::ROOT_ID;
use rustix::fs::FileType;
use rustix::io::Errno;

use super::{MAX_LISTED, MAX_UNNAMED_GIB};
use crate::Error;
use crate::handles::{HandleId, OpenFile};
use crate::lock;
use crate::nodes::{NodeId, Nodes, Survey};
use crate::share::Share;
use crate::state::{BATCH, Record, SavedHandle, Writer};

pub(super) fn cannot_save(errno: Errno) -> Error {
    Error::Save(errno.into())
}

impl Share {
    /// No request may be in progress. For a suspension, `kept` gets the files that have to stay open.
    pub fn save(
        &self,
        out: &mut dyn Write,
        mut kept: Option<&mut Vec<RawFd>>,
        has_root: bool,
    ) -> Result<(), Error> {
        let nodes = &*self.nodes();
        let handles = lock(&self.handles);
        let survey = nodes.survey(&self.proc_self_fd).map_err(cannot_save)?;
        let out = &mut Writer::new(out)?;
        out.put(&Record::Start {
            last_node: nodes.last_id(),
            last_handle: handles.last_id(),
            root_number: nodes.get(ROOT_ID).map_err(cannot_save)?.number,
            retries: lock(&self.retries).saved(),
        })?;
        save_nodes(nodes, &survey, out)?;

        let mut in_use: BTreeMap<NodeId, Vec<_>> = BTreeMap::new();
        for (id, node, open) in handles.all() {
            in_use.entry(node).or_default().push((id, open));
        }
        let mut moved: Vec<_> = survey.moved.iter().collect();
        moved.sort_unstable_by_key(|&(node, path)| (path.len(), node));
        for (&node, path) in moved {
            let (path, is_open) = (path.clone(), in_use.contains_key(&node));
            out.put(&Record::Moved {
                node,
                path,
                is_open,
            })?;
        }

        // These are used with no handle: a working directory, a FIFO, a bound socket.
        for &id in &survey.nameless {
            let kind = nodes.get(id).map_err(cannot_save)?.kind;
            if !matches!(kind, FileType::RegularFile | FileType::Symlink) {
                in_use.entry(id).or_default();
            }
        }
        let (mut room, mut data_room) = (MAX_LISTED, MAX_UNNAMED_GIB << 30);
        for (node, handles) in in_use {
            // Its handles come next, before the restored descriptor can be evicted.
            if survey.nameless.contains(&node) && (kept.is_none() || handles.is_empty()) {
                self.save_unnamed(nodes, node, &survey, &mut data_room, out)?;
            }
            for (handle, open) in handles {
                save_handle(handle, node, open, &mut room, out)?;
                if let Some(kept) = &mut kept {
                    kept.push(open.file.as_raw_fd());
                }
                if let Some(kind) = *lock(&open.flock) {
                    out.put(&Record::Flock { node, handle, kind })?;
                }
            }
            if let Some(kept) = &mut kept {
                self.keep_lock_owner(node, kept, out)?;
            }
            for ranges in self.locks.held(node).chunks(BATCH) {
                let ranges = ranges.to_vec();
                out.put(&Record::Ranges { node, ranges })?;
            }
            if kept.is_none()
                && !survey.nameless.contains(&node)
                && let Some(record) = self
                    .contents(nodes, node, &survey, has_root)
                    .map_err(Error::Save)?
            {
                out.put(&record)?;
            }
        }
        if kept.is_some() {
            self.save_caches(nodes, out)?;
        }
        out.put(&Record::Done)
    }
}

fn save_nodes(nodes: &Nodes, survey: &Survey, out: &mut Writer) -> Result<(), Error> {
    for batch in survey.order.chunks(BATCH) {
        let saved = batch.iter().map(|id| {
            let in_place = !survey.nameless.contains(id) && !survey.moved.contains_key(id);
            Ok(nodes.get(*id)?.saved(*id, in_place))
        });
        let saved = saved.collect::<Result<_, _>>().map_err(cannot_save)?;
        out.put(&Record::Nodes(saved))?;
    }
    out.put(&Record::Done)
}

fn save_handle(
    id: HandleId,
    node: NodeId,
    open: &OpenFile,
    room: &mut usize,
    out: &mut Writer,
) -> Result<(), Error> {
    let mut progress = lock(&open.progress);
    out.put(&Record::Handle(SavedHandle {
        id,
        node,
        flags: lock(&open.flags).bits(),
        listing_from: progress.as_ref().map(|progress| progress.start),
    }))?;
    let Some(progress) = &mut *progress else {
        return Ok(());
    };
    let entries = progress
        .read_to_end(&open.file, *room)
        .map_err(cannot_save)?;
    *room = room.checked_sub(entries.len()).ok_or_else(|| {
        let cause = format!("open directories have over {MAX_LISTED} entries left to list");
        Error::Save(io::Error::other(cause))
    })?;
    for batch in entries.chunks(BATCH) {
        out.put(&Record::Entries(batch.to_vec()))?;
    }
    out.put(&Record::Done)
}
