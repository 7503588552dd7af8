//! The table of files and directories that the guest has open.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use crate::nodes::NodeId;
use crate::progress::Progress;

pub type HandleId = u64;

/// Every request carries its own offset, so the file's position does not matter.
pub struct OpenFile {
    pub file: File,
    pub flags: OFlags,
    /// For a directory that has been read from.
    pub progress: Option<Progress>,
}

impl OpenFile {
    pub fn new(file: OwnedFd, flags: OFlags) -> Self {
        Self {
            file: file.into(),
            flags,
            progress: None,
        }
    }
}

struct Handle {
    node: NodeId,
    open: Arc<Mutex<OpenFile>>,
}

pub struct Handles {
    handles: HashMap<HandleId, Handle>,
    last_id: HandleId,
    capacity: usize,
}

impl Handles {
    pub fn new(capacity: usize) -> Self {
        Self {
            handles: HashMap::new(),
            last_id: 0,
            capacity,
        }
    }

    pub fn check_room(&self) -> Result<()> {
        if self.handles.len() < self.capacity {
            Ok(())
        } else {
            Err(Errno::NFILE)
        }
    }

    pub fn insert(&mut self, node: NodeId, open: OpenFile) -> Result<HandleId> {
        self.check_room()?;
        self.last_id += 1;
        self.put(self.last_id, node, open);
        Ok(self.last_id)
    }

    pub fn put(&mut self, id: HandleId, node: NodeId, open: OpenFile) {
        let open = Arc::new(Mutex::new(open));
        self.handles.insert(id, Handle { node, open });
    }

    /// Whether `id` has been given out and is not in the table.
    pub fn is_vacant(&self, id: HandleId) -> bool {
        id <= self.last_id && !self.handles.contains_key(&id)
    }

    pub fn last_id(&self) -> HandleId {
        self.last_id
    }

    pub fn count_from(&mut self, last_id: HandleId) {
        self.last_id = last_id;
    }

    /// In the order in which they were opened.
    pub fn all(&self) -> Vec<(HandleId, NodeId, &Mutex<OpenFile>)> {
        let handles = self.handles.iter();
        let mut all: Vec<_> = handles.map(|(&id, it)| (id, it.node, &*it.open)).collect();
        all.sort_unstable_by_key(|&(id, ..)| id);
        all
    }

    pub fn get(&self, node: NodeId, id: HandleId) -> Result<Arc<Mutex<OpenFile>>> {
        match self.handles.get(&id) {
            Some(handle) if handle.node == node => Ok(Arc::clone(&handle.open)),
            _ => Err(Errno::BADF),
        }
    }

    pub fn remove(&mut self, node: NodeId, id: HandleId) -> Result<()> {
        self.get(node, id)?;
        self.handles.remove(&id);
        Ok(())
    }

    pub fn clear(&mut self) {
        self.handles = HashMap::new();
    }
}
