//! The table of files and directories that the guest has open.

use std::collections::HashMap;
use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::{Arc, Mutex};

use rustix::fs::OFlags;
use rustix::io::{Errno, Result};

use crate::nodes::NodeId;
use crate::progress::Progress;
use crate::state::LockKind;

pub type HandleId = u64;

/// Every request carries its own offset, so the file's position does not matter.
pub struct OpenFile {
    pub file: File,
    /// Held during a write, which depends on `O_APPEND`.
    pub flags: Mutex<OFlags>,
    pub is_writable: bool,
    /// For a directory that has been read from.
    pub progress: Mutex<Option<Progress>>,
    pub flock: Mutex<Option<LockKind>>,
}

impl OpenFile {
    pub fn new(file: OwnedFd, flags: OFlags) -> Self {
        Self {
            file: file.into(),
            flags: flags.into(),
            is_writable: flags.intersects(OFlags::WRONLY | OFlags::RDWR),
            progress: Mutex::default(),
            flock: Mutex::default(),
        }
    }

    /// The decoder wants a `File` to itself, although it only reads and writes at offsets.
    pub fn with_file<T>(&self, work: impl FnOnce(&mut File) -> T) -> T {
        // SAFETY: the descriptor stays open during the call, and the second `File` never closes it.
        let file = unsafe { File::from_raw_fd(self.file.as_raw_fd()) };
        work(&mut ManuallyDrop::new(file))
    }
}

struct Handle {
    node: NodeId,
    open: Arc<OpenFile>,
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
        let open = Arc::new(open);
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
    pub fn all(&self) -> Vec<(HandleId, NodeId, &OpenFile)> {
        let handles = self.handles.iter();
        let mut all: Vec<_> = handles.map(|(&id, it)| (id, it.node, &*it.open)).collect();
        all.sort_unstable_by_key(|&(id, ..)| id);
        all
    }

    pub fn get(&self, node: NodeId, id: HandleId) -> Result<Arc<OpenFile>> {
        match self.handles.get(&id) {
            Some(handle) if handle.node == node => Ok(Arc::clone(&handle.open)),
            _ => Err(Errno::BADF),
        }
    }

    pub fn remove(&mut self, node: NodeId, id: HandleId) -> Result<Arc<OpenFile>> {
        let open = self.get(node, id)?;
        self.handles.remove(&id);
        Ok(open)
    }

    pub fn clear(&mut self) {
        self.handles = HashMap::new();
    }
}
