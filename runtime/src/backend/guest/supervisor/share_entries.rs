//! The share's entries, which come and go with the members of a pod.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use runtier_container::Context;
use runtier_container::rootfs::{Node, Root, attach};
use runtier_jail::SHARE;
use rustix::fs::{AtFlags, fstat, unlinkat};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use crate::admission::guest::files::Source;
use crate::backend::footprint::lock;
use crate::model::guest_error::Result;

pub struct ShareEntries {
    /// A writable view of the share, which only the supervisor has.
    folder: Arc<Root>,
    /// Each one ever made has the next number for its name, so that a guest's caches cannot mislead it.
    entries: Mutex<(usize, Vec<Weak<Entry>>)>,
}

/// The guest has it for as long as anyone holds this.
pub struct Entry {
    folder: Arc<Root>,
    pub name: String,
    inode: (u64, u64),
    source: Source,
}

impl ShareEntries {
    /// Takes over the share that the caller has just entered, and returns the entries in it.
    pub fn open(folder: Root, sources: Vec<Source>) -> Result<(Self, Vec<Arc<Entry>>)> {
        // The VMM's mount namespace will be a slave of this one.
        mount_change("/", MountPropagationFlags::SHARED).action("share the jail's root")?;
        let share = Self {
            folder: Arc::new(folder),
            entries: Mutex::default(),
        };
        let known = sources.into_iter().enumerate().map(|(index, source)| {
            let tree = Root::open(SHARE.as_ref())?.find(index.to_string().as_ref())?;
            let entries = &mut lock(&share.entries);
            Ok(share.record(entries, inode_of(&tree)?, source))
        });
        let known = known.collect::<Result<_>>()?;
        Ok((share, known))
    }

    /// Adds a detached mount, unless an entry already serves for it. One entry is one file system
    /// in the guest, and only within one do sockets, locks and mappings work between containers.
    pub fn add(&self, source: Source, tree: &OwnedFd) -> Result<Arc<Entry>> {
        let inode = inode_of(tree)?;
        let entries = &mut lock(&self.entries);
        entries.1.retain(|entry| entry.strong_count() > 0);
        let mut alive = entries.1.iter().filter_map(Weak::upgrade);
        if let Some(entry) = alive.find(|entry| entry.serves(inode, &source)) {
            return Ok(entry);
        }
        let entry = self.record(entries, inode, source);
        self.folder.ensure(entry.name.as_ref(), entry.source.node)?;
        let place = Root::open(SHARE.as_ref())?.find(entry.name.as_ref())?;
        attach(tree, place).with_action(|| format!("share {}", entry.source.path.display()))?;
        Ok(entry)
    }

    fn record(
        &self,
        (made, entries): &mut (usize, Vec<Weak<Entry>>),
        inode: (u64, u64),
        source: Source,
    ) -> Arc<Entry> {
        let entry = Arc::new(Entry {
            folder: self.folder.clone(),
            name: made.to_string(),
            inode,
            source,
        });
        *made += 1;
        entries.push(Arc::downgrade(&entry));
        entry
    }
}

impl Entry {
    /// A writable entry serves a read-only mount too: the guest could write through it anyway.
    fn serves(&self, inode: (u64, u64), wanted: &Source) -> bool {
        let comparable = |source: &Source| Source {
            path: PathBuf::new(),
            read_only: source.read_only || wanted.read_only,
            ..source.clone()
        };
        self.inode == inode && comparable(&self.source) == comparable(wanted)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        // The guest cannot write to the share itself, so this name is safe to resolve.
        let _ = unmount(Path::new(SHARE).join(&self.name), UnmountFlags::DETACH);
        let flags = match self.source.node {
            Node::Directory => AtFlags::REMOVEDIR,
            Node::File => AtFlags::empty(),
        };
        let _ = unlinkat(&*self.folder, &self.name, flags);
    }
}

fn inode_of(tree: &OwnedFd) -> Result<(u64, u64)> {
    let file = fstat(tree).action("inspect a shared file")?;
    Ok((file.st_dev, file.st_ino))
}
