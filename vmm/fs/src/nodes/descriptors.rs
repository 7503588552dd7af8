//! The `O_PATH` descriptors of nodes: a bounded cache, so that nodes can outnumber them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use super::NodeId;
use crate::limits::Limits;

/// How much a node depends on its descriptor.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    /// It can be reopened by name.
    Cached,
    /// It has no name to be reopened by.
    Unlinked,
    /// It is open, or is the root.
    Pinned,
}

struct Slot {
    file: Arc<OwnedFd>,
    last_use: u64,
}

pub struct Descriptors {
    slots: HashMap<NodeId, Slot>,
    evictable_by_last_use: BTreeMap<u64, NodeId>,
    unlinked: HashSet<NodeId>,
    /// To be closed once the table is unlocked.
    unused: Vec<Arc<OwnedFd>>,
    clock: u64,
    limits: Limits,
}

impl Descriptors {
    pub fn new(limits: Limits) -> Self {
        Self {
            slots: HashMap::new(),
            evictable_by_last_use: BTreeMap::new(),
            unlinked: HashSet::new(),
            unused: Vec::new(),
            clock: 0,
            limits,
        }
    }

    pub fn get(&self, id: NodeId) -> Option<Arc<OwnedFd>> {
        self.slots.get(&id).map(|slot| Arc::clone(&slot.file))
    }

    /// Stores a descriptor as the most recently used, and closes the least recently used.
    pub fn put(&mut self, id: NodeId, file: Arc<OwnedFd>, need: Need) {
        self.remove(id);
        self.clock += 1;
        let last_use = self.clock;
        self.slots.insert(id, Slot { file, last_use });
        match need {
            Need::Pinned => {}
            Need::Unlinked if self.unlinked.len() < self.limits.unlinked_descriptors => {
                self.unlinked.insert(id);
            }
            Need::Unlinked | Need::Cached => {
                self.evictable_by_last_use.insert(last_use, id);
            }
        }
        if self.evictable_by_last_use.len() > self.limits.cached_descriptors
            && let Some((_, oldest)) = self.evictable_by_last_use.pop_first()
        {
            self.remove(oldest);
        }
    }

    pub fn remove(&mut self, id: NodeId) {
        if let Some(slot) = self.slots.remove(&id) {
            self.evictable_by_last_use.remove(&slot.last_use);
            self.unlinked.remove(&id);
            self.discard(slot.file);
        }
    }

    pub fn discard(&mut self, file: Arc<OwnedFd>) {
        self.unused.push(file);
    }

    pub fn take_unused(&mut self) -> Vec<Arc<OwnedFd>> {
        std::mem::take(&mut self.unused)
    }
}
