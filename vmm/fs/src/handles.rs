//! The table of files and directories that the guest has open.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Mutex};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use crate::nodes::NodeId;

pub type HandleId = u64;

/// Every request carries its own offset, so the node and the flags are all that it takes to
/// open a handle again.
pub struct OpenFile {
    pub file: File,
    pub flags: OFlags,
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
        let open = Arc::new(Mutex::new(open));
        self.handles.insert(self.last_id, Handle { node, open });
        Ok(self.last_id)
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
