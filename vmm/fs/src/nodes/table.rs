//! The locked table, and all that makes it ask the host.
//!
//! A volume may be frozen or its server gone, so the lock is let go for each system call. Whatever
//! was read before such a call is checked again after it.

use std::ops::{Deref, DerefMut};
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use fuse_backend_rs::api::filesystem::ROOT_ID;
use rustix::fs::{self, FileType};
use rustix::io::{Errno, Result};

use super::{NodeId, Nodes};
use crate::host::{self, Status};
use crate::lock;
use crate::name::Name;

pub struct Table<'a> {
    mutex: &'a Mutex<Nodes>,
    guard: Option<MutexGuard<'a, Nodes>>,
}

/// A directory entry as the host had it.
pub struct Sighting {
    pub directory: Arc<OwnedFd>,
    pub status: Status,
    /// The count of the guest's moves just before.
    moves: u64,
}

/// What decides whether a file that was opened by name is a node's.
pub(super) struct Candidate {
    pub status: Status,
    pub is_on_overlay: bool,
    pub target: Option<Vec<u8>>,
}

impl Candidate {
    pub fn of(file: &OwnedFd) -> Result<Self> {
        let status = Status::of(file)?;
        let is_link = status.kind() == FileType::Symlink;
        let target = is_link.then(|| fs::readlinkat(file, c"", Vec::new()));
        Ok(Self {
            status,
            is_on_overlay: host::is_on_overlay(file),
            target: target.transpose()?.map(Into::into),
        })
    }
}

impl<'a> Table<'a> {
    pub fn lock(mutex: &'a Mutex<Nodes>) -> Self {
        let guard = Some(lock(mutex));
        Self { mutex, guard }
    }

    pub fn unlocked<T>(&mut self, work: impl FnOnce() -> T) -> T {
        self.unlock();
        let result = work();
        self.guard = Some(lock(self.mutex));
        result
    }

    /// To close a removed file is to delete it, which may take as long as any write.
    fn unlock(&mut self) {
        let unused = (self.guard.take()).map(|mut nodes| nodes.descriptors.take_unused());
        drop(unused);
    }

    /// The node's descriptor, opened again from its nearest ancestor that has one if need be.
    pub fn descriptor(&mut self, id: NodeId) -> Result<Arc<OwnedFd>> {
        // A loop, not recursion: the guest chooses how deep its directories go.
        'search: loop {
            let mut closed = Vec::new();
            let mut ancestor = id;
            let mut file = loop {
                if let Some(file) = self.descriptors.get(ancestor) {
                    break file;
                }
                closed.push(ancestor);
                ancestor = self.location(ancestor)?.parent;
            };
            self.keep(ancestor, Arc::clone(&file));
            for id in closed.into_iter().rev() {
                let Some(reopened) = self.reopen(id, (ancestor, file))? else {
                    continue 'search;
                };
                self.keep(id, Arc::clone(&reopened));
                (ancestor, file) = (id, reopened);
            }
            return Ok(file);
        }
    }

    /// `None` if another request has moved or opened the node meanwhile.
    fn reopen(
        &mut self,
        id: NodeId,
        (parent, directory): (NodeId, Arc<OwnedFd>),
    ) -> Result<Option<Arc<OwnedFd>>> {
        let Some(at) = self.location(id).ok().filter(|at| at.parent == parent) else {
            return Ok(None);
        };
        let at = at.clone();
        let name = at.name()?;
        let opened = self.unlocked(move || {
            let file = host::open_path(directory, name)?;
            Candidate::of(&file).map(|candidate| (Arc::new(file), candidate))
        });
        let is_outdated = self.location(id) != Ok(&at) || self.descriptors.get(id).is_some();
        let (file, candidate) = match opened {
            Ok(opened) => opened,
            Err(_) if is_outdated => return Ok(None),
            Err(Errno::NOENT | Errno::NOTDIR) => {
                self.give_up_on(parent, name);
                return Err(Errno::STALE);
            }
            Err(errno) => return Err(errno),
        };
        // So that it is closed without the lock, if it goes unused.
        self.descriptors.discard(Arc::clone(&file));
        if is_outdated {
            return Ok(None);
        }
        if self.awaits_file(id) {
            self.adopt_entry(id, &candidate)?;
        }
        // Whatever was swapped in under the name, such as a device for a regular file, must
        // not pass the checks that were made on the old file.
        if self
            .get(id)?
            .matches(&candidate.status, candidate.is_on_overlay)
        {
            Ok(Some(file))
        } else {
            Err(Errno::STALE)
        }
    }

    /// Looks at an entry of `parent`.
    pub fn sight(&mut self, parent: NodeId, name: Name) -> Result<Sighting> {
        self.sight_by(parent, |directory| Status::of_entry(directory, name))
    }

    /// For an entry that `work` makes in `parent`, and whose status it returns.
    pub fn sight_by(
        &mut self,
        parent: NodeId,
        work: impl FnOnce(&OwnedFd) -> Result<Status>,
    ) -> Result<Sighting> {
        let (directory, moves) = (self.descriptor(parent)?, self.moves);
        let status = self.unlocked(|| work(&directory))?;
        Ok(Sighting {
            directory,
            status,
            moves,
        })
    }

    /// The node, if any, for the entry `name` of `parent`.
    pub fn find(&mut self, parent: NodeId, name: Name, seen: &Sighting) -> Option<NodeId> {
        if let Some(id) = self.awaiting_at(parent, name) {
            // If the node cannot adopt this file, the search below does not find it.
            let _ = self.descriptor(id);
        }
        let status = &seen.status;
        if status.has_other_links() && self.indexed(parent, name, status).is_none() {
            self.adopt_hard_links();
        }
        let matching = |nodes: &Nodes, is_on_overlay| {
            let id = nodes.indexed(parent, name, status)?;
            Some(
                nodes
                    .get(id)
                    .ok()?
                    .matches(status, is_on_overlay)
                    .then_some(id),
            )
        };
        matching(self, false)?.or_else(|| {
            let open = || host::open_path(&seen.directory, name);
            let is_on_overlay = self.unlocked(|| open().is_ok_and(host::is_on_overlay));
            matching(self, is_on_overlay)?
        })
    }

    /// A node records one of its names, and the guest may come by another.
    fn adopt_hard_links(&mut self) {
        while let Some(&id) = self.restored_hard_links.last() {
            // One that cannot be had stays as it is, or has become stale.
            let _ = self.descriptor(id);
            self.restored_hard_links.pop_if(|last| *last == id);
        }
    }

    /// Whether the entry by which the node was last reached still leads to it.
    pub fn is_in_place(&mut self, id: NodeId) -> Result<bool> {
        if id == ROOT_ID {
            return Ok(true);
        }
        if self.awaits_file(id) {
            self.descriptor(id)?;
        }
        let at = self.location(id)?.clone();
        let seen = self.sight(at.parent, at.name()?)?;
        Ok(seen.status.identity() == self.identity(id)?)
    }

    /// Counts one more reference by the guest to an entry of `parent`.
    pub fn remember(&mut self, parent: NodeId, name: Name, seen: &Sighting) -> Result<NodeId> {
        let stands_for_one_link =
            seen.status.has_other_links() && self.unlocked(|| host::is_on_overlay(&seen.directory));
        let id = match self.find(parent, name, seen) {
            Some(id) => id,
            None => self.insert(parent, &seen.status, stands_for_one_link)?,
        };
        let node = self.get_mut(id)?;
        node.lookups = node.lookups.saturating_add(1);
        // A rename that has overtaken this lookup knows better.
        if node.last_move <= seen.moves {
            self.place(id, parent, name);
        }
        Ok(id)
    }
}

impl Deref for Table<'_> {
    type Target = Nodes;

    fn deref(&self) -> &Nodes {
        self.guard.as_ref().expect("only `unlocked` lets it go")
    }
}

impl DerefMut for Table<'_> {
    fn deref_mut(&mut self) -> &mut Nodes {
        self.guard.as_mut().expect("only `unlocked` lets it go")
    }
}

impl Drop for Table<'_> {
    fn drop(&mut self) {
        self.unlock();
    }
}
