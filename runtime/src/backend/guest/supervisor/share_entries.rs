//! The share's entries, which come and go with the members of a pod.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use runtier_container::Context;
use runtier_container::rootfs::{Node, Root, attach, clone_tree};
use runtier_jail::SHARE;
use rustix::fs::{AtFlags, CWD, fstat, unlinkat};
use rustix::mount::{MountPropagationFlags, UnmountFlags, mount_change, unmount};

use crate::admission::guest::files::Source;
use crate::backend::footprint::lock;
use crate::model::guest_error::{Error, Result};

pub struct ShareEntries {
    /// A writable view of the share, which only the supervisor has.
    folder: Arc<Root>,
    /// Each one ever made has the next number for its name, so that a guest's caches cannot mislead it.
    entries: Mutex<(usize, Vec<Weak<Entry>>)>,
}

/// The guest has it for as long as anyone holds this.
pub struct Entry {
    folder: Arc<Root>,
    name: Mutex<String>,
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
        entry.mount(&entry.name(), tree).map(|()| entry)
    }

    pub fn made(&self) -> usize {
        lock(&self.entries).0
    }

    /// A guest has come that has seen so many names.
    pub fn skip_to(&self, made: usize) {
        let own = &mut lock(&self.entries).0;
        *own = made.max(*own);
    }

    fn record(
        &self,
        (made, entries): &mut (usize, Vec<Weak<Entry>>),
        inode: (u64, u64),
        source: Source,
    ) -> Arc<Entry> {
        let entry = Arc::new(Entry {
            folder: self.folder.clone(),
            name: made.to_string().into(),
            inode,
            source,
        });
        *made += 1;
        entries.push(Arc::downgrade(&entry));
        entry
    }
}

impl Entry {
    pub fn name(&self) -> String {
        lock(&self.name).clone()
    }

    fn mount(&self, name: &str, tree: &OwnedFd) -> Result<()> {
        self.folder.ensure(name.as_ref(), self.source.node)?;
        let place = Root::open(SHARE.as_ref())?.find(name.as_ref())?;
        let action = || format!("share {}", self.source.path.display());
        Ok(attach(tree, place).with_action(action)?)
    }

    fn unmount(&self, name: &str) {
        // The guest cannot write to the share itself, so this name is safe to resolve.
        let _ = unmount(Path::new(SHARE).join(name), UnmountFlags::DETACH);
        let flags = match self.source.node {
            Node::Directory => AtFlags::REMOVEDIR,
            Node::File => AtFlags::empty(),
        };
        let _ = unlinkat(&*self.folder, name, flags);
    }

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
        self.unmount(&self.name());
    }
}

/// Entries that have got the names that another guest knows them by. Dropping it undoes that.
pub struct Renaming(Vec<Rename>);

struct Rename {
    entry: Arc<Entry>,
    new: String,
    is_mounted: bool,
    /// A copy of its mount, if its old name had to make room.
    displaced: Option<OwnedFd>,
}

impl Renaming {
    /// Each keeps its old name too until the commit, unless another needs that. A guest would lose
    /// such an entry, so it must not be one that `is_in_use`.
    pub fn begin(
        mut wanted: Vec<(Arc<Entry>, String)>,
        is_in_use: impl Fn(&Arc<Entry>) -> bool,
    ) -> Result<Self> {
        let refuse = || {
            Err(Error::Reported(
                "its containers shared their volumes in another way".into(),
            ))
        };
        wanted.sort_by(|one, other| one.1.cmp(&other.1));
        wanted.dedup_by(|one, other| one.1 == other.1 && Arc::ptr_eq(&one.0, &other.0));
        let names: BTreeSet<_> = wanted.iter().map(|(_, new)| new.clone()).collect();
        let entries: BTreeSet<_> = wanted.iter().map(|(entry, _)| entry.name()).collect();
        if names.len() != wanted.len() || entries.len() != wanted.len() {
            return refuse();
        }
        wanted.retain(|(entry, new)| entry.name() != *new);
        let (mut renaming, mut trees) = (Self(Vec::new()), Vec::new());
        for (entry, new) in wanted {
            let (old, path) = (entry.name(), Path::new(SHARE).join(entry.name()));
            let copy = || clone_tree(CWD, &path, true).action("copy a mount");
            trees.push(copy()?);
            let displaced = names.contains(&old).then(copy).transpose()?;
            if displaced.is_some() {
                if is_in_use(&entry) {
                    return refuse();
                }
                entry.unmount(&old);
            }
            renaming.0.push(Rename {
                entry,
                new,
                is_mounted: false,
                displaced,
            });
        }
        for (rename, tree) in renaming.0.iter_mut().zip(&trees) {
            rename.is_mounted = true;
            rename.entry.mount(&rename.new, tree)?;
        }
        Ok(renaming)
    }

    pub fn commit(mut self) {
        for rename in self.0.drain(..) {
            let old = std::mem::replace(&mut *lock(&rename.entry.name), rename.new);
            if rename.displaced.is_none() {
                rename.entry.unmount(&old);
            }
        }
    }
}

impl Drop for Renaming {
    fn drop(&mut self) {
        for rename in self.0.iter().filter(|it| it.is_mounted) {
            rename.entry.unmount(&rename.new);
        }
        for Rename {
            entry, displaced, ..
        } in &self.0
        {
            if let Some(Err(error)) = displaced.as_ref().map(|it| entry.mount(&entry.name(), it)) {
                log::warn!("{error}");
            }
        }
    }
}

fn inode_of(tree: &OwnedFd) -> Result<(u64, u64)> {
    let file = fstat(tree).action("inspect a shared file")?;
    Ok((file.st_dev, file.st_ino))
}
