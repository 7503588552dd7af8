//! Reading the state, which a broken VMM may have written. It reaches files only by the routes
//! that a guest's requests take, so it can ask for nothing that a guest could not.

use std::ffi::CString;
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::fs::{FileType, OFlags};
use rustix::io::Errno;

use super::MAX_LISTED;
use crate::handles::OpenFile;
use crate::name::Name;
use crate::nodes::{NodeId, Table, describe_path};
use crate::progress::Progress;
use crate::share::Share;
use crate::share::lock_table::set_flock;
use crate::share::open::host_flags;
use crate::share::retries::Retries;
use crate::state::{LockKind, MAX_ID, Reader, Record, SavedHandle};
use crate::{Error, lock};

impl Share {
    /// The share must be new. After a suspension, `kept` has the files that stayed open.
    pub fn restore(&self, input: &mut dyn Read, kept: Option<Vec<OwnedFd>>) -> Result<(), Error> {
        let was_suspended = kept.is_some();
        let mut kept = kept.into_iter().flatten();
        let mut next_kept = || kept.next().ok_or(Error::OUT_OF_ORDER);
        let input = &mut Reader::new(input)?;
        let nodes = &mut self.nodes();
        self.restore_counters(nodes, input.take()?)?;
        loop {
            match input.take()? {
                Record::Nodes(batch) => batch.into_iter().try_for_each(|it| nodes.restore(it))?,
                Record::Done => break nodes.reserve_numbers(),
                _ => return Err(Error::OUT_OF_ORDER),
            }
        }
        let mut room = MAX_LISTED;
        loop {
            match input.take()? {
                Record::Moved {
                    node,
                    path,
                    is_open,
                } => restore_moved(nodes, node, &path, is_open && !was_suspended)?,
                Record::Unnamed(file) => self.restore_unnamed(nodes, &file, input)?,
                Record::Handle(saved) => {
                    let read = |start| read_listing(start, &mut room, input);
                    let progress = saved.listing_from.map(read).transpose()?;
                    let file = was_suspended.then(&mut next_kept).transpose()?;
                    self.restore_handle(nodes, &saved, progress, file)?;
                }
                Record::Flock { node, handle, kind } => {
                    let open = self.open_file_of(node, handle);
                    let locked = open.and_then(|open| set_flock(&open, Some(kind)));
                    locked.map_err(|errno| cannot_lock(nodes.describe(node), errno))?;
                }
                Record::Ranges { node, ranges } => {
                    let locked = nodes.unlocked(|| self.restore_ranges(node, &ranges));
                    locked.map_err(|errno| cannot_lock(nodes.describe(node), errno))?;
                }
                Record::Contents(saved) => self.check_contents(nodes, &saved)?,
                Record::SameContents(node) => Self::keep_contents(nodes, node)
                    .map_err(|errno| cannot_reopen(nodes.describe(node), errno))?,
                Record::LockOwner { node, is_writable } => {
                    let owner = self.locks.owner(node);
                    let owner = owner.map_err(|errno| cannot_lock(nodes.describe(node), errno))?;
                    lock(&owner).file = Some((next_kept()?, is_writable));
                }
                Record::Cached(batch) if was_suspended => nodes.restore_cached_contents(&batch),
                Record::Watched(batch) if was_suspended => {
                    nodes.unlocked(|| self.watch_again(&batch));
                }
                Record::Done => return Ok(()),
                _ => return Err(Error::OUT_OF_ORDER),
            }
        }
    }

    fn restore_counters(&self, nodes: &mut Table, record: Record) -> Result<(), Error> {
        let Record::Start {
            last_node,
            last_handle,
            root_number,
            retries,
        } = record
        else {
            return Err(Error::OUT_OF_ORDER);
        };
        let out_of_range = || Error::Damaged("a counter is out of range");
        if last_node == 0 || last_node.max(last_handle) > MAX_ID {
            return Err(out_of_range());
        }
        *lock(&self.retries) = Retries::restored(retries).ok_or_else(out_of_range)?;
        lock(&self.handles).count_from(last_handle);
        nodes.begin_restore(last_node, root_number);
        Ok(())
    }

    fn restore_handle(
        &self,
        nodes: &mut Table,
        saved: &SavedHandle,
        progress: Option<Progress>,
        kept: Option<OwnedFd>,
    ) -> Result<(), Error> {
        if !lock(&self.handles).is_vacant(saved.id) || nodes.get(saved.node).is_err() {
            return Err(Error::Damaged("a handle is repeated or has no inode"));
        }
        // A node whose file is missing loses its name, so that is taken first.
        let path = nodes.describe(saved.node);
        let room = lock(&self.handles).check_room();
        let open = room
            .and_then(|()| match kept {
                Some(file) => self.take_over(nodes, saved, file),
                None => self.open_again(nodes, saved),
            })
            .map_err(|errno| cannot_reopen(path, errno))?;
        *lock(&open.progress) = progress;
        lock(&self.handles).put(saved.id, saved.node, open);
        Ok(())
    }

    fn restore_ranges(&self, node: NodeId, ranges: &[(u64, u64, LockKind)]) -> Result<(), Errno> {
        let is_sealed = self.nodes().get(node)?.is_sealed;
        ranges.iter().try_for_each(|&(first, last, kind)| {
            let may_write = kind == LockKind::Exclusive && !is_sealed;
            self.lock_range(node, first..=last, Some(kind), may_write)
        })
    }

    fn open_again(&self, nodes: &mut Table, saved: &SavedHandle) -> Result<OpenFile, Errno> {
        let (id, flags) = (saved.node, host_flags(saved.flags));
        let (path, kind) = (nodes.descriptor(id)?, nodes.get(id)?.kind);
        let file = self.proc_self_fd.open(&path, kind, flags)?;
        if flags.intersects(OFlags::WRONLY | OFlags::RDWR) {
            if kind == FileType::Directory {
                return Err(Errno::ISDIR);
            }
            if nodes.get(id)?.is_sealed {
                return Err(Errno::ROFS);
            }
            // An overlay has now copied the file up, and may have given it another identity.
            nodes.adopt(id, &path)?;
        }
        nodes.pin(id, path);
        Ok(OpenFile::new(file, flags))
    }
}

fn cannot_reopen(path: String, errno: Errno) -> Error {
    match errno {
        Errno::STALE | Errno::NOENT | Errno::NOTDIR => Error::Missing(path),
        _ => Error::Reopen(path, errno.into()),
    }
}

fn cannot_lock(path: String, errno: Errno) -> Error {
    match errno {
        Errno::AGAIN => Error::Relock(path, io::Error::other("another process has locked it")),
        _ => Error::Relock(path, errno.into()),
    }
}

fn restore_moved(
    nodes: &mut Table,
    id: NodeId,
    path: &[CString],
    is_open: bool,
) -> Result<(), Error> {
    let names: Result<Vec<_>, _> = path.iter().map(|name| Name::new(name)).collect();
    let names = names.map_err(|_| Error::BAD_NAME)?;
    let (&name, directory) = names.split_last().ok_or(Error::BAD_NAME)?;
    if !nodes.is_adrift(id) {
        return Err(Error::NOT_ADRIFT);
    }
    match nodes.moor(id, directory, name) {
        Err(errno) if is_open => Err(cannot_reopen(describe_path(path), errno)),
        _ => Ok(()),
    }
}

fn read_listing(start: u64, room: &mut usize, input: &mut Reader) -> Result<Progress, Error> {
    let mut entries = Vec::new();
    loop {
        let batch = match input.take()? {
            Record::Entries(batch) => batch,
            Record::Done => return Ok(Progress::restored(start, entries)),
            _ => return Err(Error::OUT_OF_ORDER),
        };
        *room = (room.checked_sub(batch.len()))
            .ok_or(Error::Damaged("it has too many directory entries"))?;
        for entry in batch {
            if !matches!(entry.name.to_bytes(), b"." | b"..") {
                Name::new(&entry.name).map_err(|_| Error::BAD_NAME)?;
            }
            entries.push(entry);
        }
    }
}
