//! Makes a root what a capture says, touching only what differs.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use runtier_container::sys;
use rustix::fs::{AtFlags, FileType, Mode, Stat, linkat, mkdirat, mknodat, symlinkat, unlinkat};
use rustix::process::umask;

use crate::attributes::Attributes;
use crate::contents::{Contents, Stamp};
use crate::folder::{Folder, at, is_device, kind_of, parent_of};
use crate::index::{Entry, Index, SavedFile};
use crate::journal::Journal;
use crate::tree::{Tree, Untouched};

/// A root that has been put back. Dropping it undoes that.
pub struct Restoration(Journal);

/// A folder that exists, and has yet to get its entries.
struct Visit {
    path: PathBuf,
    /// Its place in the index, unless it is to be as the image has it.
    saved: Option<usize>,
    follows_image: bool,
}

/// One entry as it is now.
struct Present<'a> {
    folder: &'a Folder,
    name: &'a OsStr,
    path: &'a Path,
    status: Option<Stat>,
    is_untouched: bool,
}

struct Restorer<'a> {
    tree: &'a Tree,
    index: &'a Index,
    data: &'a File,
    is_new: bool,
    journal: Journal,
    /// The first name of each saved file.
    named: HashMap<(u64, u64), PathBuf>,
    /// The present files that stay. None may stand for two saved ones.
    staying: HashSet<(u64, u64)>,
}

impl Restoration {
    /// Nothing else may change the root meanwhile. If it `is_new`, its image's files are removed
    /// for good, since to move them aside is to copy them. A `log` is for [`Self::recover`].
    pub fn apply(
        tree: &Tree,
        index: &Index,
        data: &File,
        is_new: bool,
        log: Option<File>,
    ) -> io::Result<Self> {
        let mut restorer = Restorer {
            tree,
            index,
            data,
            is_new,
            journal: Journal::new(tree.root.try_clone()?, log)?,
            named: HashMap::new(),
            staying: HashSet::new(),
        };
        let mut waiting = vec![Visit {
            path: PathBuf::new(),
            saved: Some(0),
            follows_image: true,
        }];
        let mut visited = Vec::new();
        while let Some(visit) = waiting.pop() {
            let attributes = restorer.visit(&visit, &mut waiting)?;
            visited.push((visit.path, attributes));
        }
        // Last, since each new entry changes its folder's time.
        for (path, wanted) in visited {
            let apply = |folder| {
                (Attributes::of(&folder)? != wanted)
                    .then(|| wanted.apply(folder))
                    .transpose()
            };
            (Folder::open(&tree.root, &path).and_then(apply)).map_err(|errno| at(&path, errno))?;
        }
        Ok(Self(restorer.journal))
    }

    /// After its process has been killed, undoes one, or finishes its commit.
    pub fn recover(root: OwnedFd, log: File) -> io::Result<()> {
        Journal::resume(root, log).map(drop)
    }

    /// All are final before the slow removal of any root's earlier files.
    pub fn commit(all: impl IntoIterator<Item = Self>) {
        let commit = |Self(mut journal)| journal.commit().map(|()| journal);
        let journals: Vec<_> = all.into_iter().map(commit).collect();
        for journal in journals {
            if let Err(error) = journal.and_then(Journal::clean_up) {
                log::warn!("remove the root's earlier files in {error}");
            }
        }
    }
}

impl Restorer<'_> {
    /// Returns the attributes that the folder is to have.
    fn visit(&mut self, visit: &Visit, waiting: &mut Vec<Visit>) -> io::Result<Attributes> {
        let here = |error: io::Error| at(&visit.path, error);
        let (folder, untouched, names) = self.open(visit).map_err(here)?;
        let (attributes, wanted) = self.wanted_in(visit).map_err(here)?;
        let is_wanted = |name: &OsString| wanted.binary_search_by(|it| it.0.cmp(name)).is_ok();
        let unwanted = names.iter().filter(|name| !is_wanted(name));
        let wanted = wanted.iter().map(|(name, entry)| (name, Some(entry)));
        for (name, entry) in unwanted.map(|name| (name, None)).chain(wanted) {
            let path = visit.path.join(name);
            let mut restore = || {
                let is_there = names.binary_search(name).is_ok();
                let is_untouched = is_there && untouched.has(name)?;
                if is_untouched && matches!(entry, Some(Entry::Untouched)) {
                    return Ok(None);
                }
                let present = Present {
                    folder: &folder,
                    name,
                    path: &path,
                    status: folder.status(name)?,
                    is_untouched,
                };
                match entry {
                    None if present.status.as_ref().is_some_and(is_device) => Ok(None),
                    None => self.remove(&present).map(|()| None),
                    Some(entry) => self.restore(&present, entry),
                }
            };
            if let Some(saved) = restore().map_err(|error| at(&path, error))? {
                let follows_image = untouched.follows_image();
                waiting.push(Visit {
                    path,
                    saved,
                    follows_image,
                });
            }
        }
        Ok(attributes)
    }

    fn open(&mut self, visit: &Visit) -> io::Result<(Folder, Untouched, Vec<OsString>)> {
        let folder = Folder::open(&self.tree.root, &visit.path)?;
        (self.journal).note_attributes(&visit.path, Attributes::of(&folder)?)?;
        let untouched = self.tree.untouched_in(&visit.path, visit.follows_image)?;
        let names = folder.names()?;
        Ok((folder, untouched, names))
    }

    fn wanted_in(&self, visit: &Visit) -> io::Result<(Attributes, Vec<(OsString, Entry)>)> {
        if let Some(saved) = visit.saved.map(|place| &self.index.0[place]) {
            return Ok((saved.attributes.clone(), saved.entries.clone()));
        }
        let folder = Folder::open(self.image()?, &visit.path)?;
        let entries = folder.names()?.into_iter().map(|it| (it, Entry::Untouched));
        Ok((Attributes::of(&folder)?, entries.collect()))
    }

    fn image(&self) -> io::Result<&OwnedFd> {
        let image = self.tree.layers.as_ref().map(|layers| &layers.image);
        image.ok_or_else(|| io::Error::other("it was saved from an overlay, and this root is none"))
    }

    /// For a folder, returns where its entries are to come from.
    fn restore(
        &mut self,
        present: &Present<'_>,
        entry: &Entry,
    ) -> io::Result<Option<Option<usize>>> {
        match entry {
            Entry::Untouched => return self.restore_from_image(present),
            Entry::Folder(place) => return self.make_folder(present).map(|()| Some(Some(*place))),
            Entry::File(file) => self.restore_file(present, file, self.data),
            Entry::Link(attributes, target) => self.restore_node(present, attributes, Some(target)),
            Entry::Special(attributes) => self.restore_node(present, attributes, None),
        }
        .map(|()| None)
    }

    fn restore_from_image(&mut self, present: &Present<'_>) -> io::Result<Option<Option<usize>>> {
        let (image, name) = parent_of(self.image()?, present.path)?;
        let missing = || io::Error::new(ErrorKind::NotFound, "the image lacks it");
        let status = image.status(name)?.ok_or_else(missing)?;
        let plain = Attributes::of_status(&status);
        match kind_of(&status) {
            FileType::Directory => return self.make_folder(present).map(|()| Some(None)),
            FileType::RegularFile => {
                let (source, status) = image.file(name)?;
                let file = SavedFile {
                    attributes: Attributes::of(&source)?,
                    contents: Contents::of(&source, &status)?,
                    stamp: None,
                    // An overlay parts the names of such a file anyway.
                    inode: (u64::MAX, self.named.len() as u64),
                    is_original: true,
                };
                self.restore_file(present, &file, &source)
            }
            FileType::Symlink => self.restore_node(present, &plain, Some(&image.target(name)?)),
            _ if is_device(&status) => self.remove(present),
            _ => self.restore_node(present, &plain, None),
        }
        .map(|()| None)
    }

    fn remove(&mut self, present: &Present<'_>) -> io::Result<()> {
        match present.status.as_ref().map(kind_of) {
            None => Ok(()),
            Some(kind) if self.is_new && present.is_untouched && !kind.is_dir() => {
                Ok(unlinkat(present.folder, present.name, AtFlags::empty())?)
            }
            Some(_) => self.journal.remove(present.path),
        }
    }

    /// Removes what is there, and has `make` put something in its place.
    fn replace<T>(
        &mut self,
        present: &Present<'_>,
        make: impl FnOnce(&Folder, &OsStr) -> rustix::io::Result<T>,
    ) -> io::Result<T> {
        self.remove(present)?;
        (self.journal).make(present.path, || make(present.folder, present.name))
    }

    fn make_folder(&mut self, present: &Present<'_>) -> io::Result<()> {
        if present.status.is_some_and(|it| kind_of(&it).is_dir()) {
            return Ok(());
        }
        self.replace(present, |folder, name| mkdirat(folder, name, Mode::RWXU))
    }

    fn restore_file(
        &mut self,
        present: &Present<'_>,
        saved: &SavedFile,
        source: &File,
    ) -> io::Result<()> {
        let inode = |status: &Stat| (status.st_dev, status.st_ino);
        if let Some(first) = self.named.get(&saved.inode).cloned() {
            let (from, old) = parent_of(&self.tree.root, &first)?;
            if from.status(old)?.as_ref().map(inode) == present.status.as_ref().map(inode) {
                return Ok(());
            }
            return self.replace(present, |to, new| {
                linkat(from, old, to, new, AtFlags::empty())
            });
        }
        self.named.insert(saved.inode, present.path.into());
        if let Some(status) = present.status.filter(|it| kind_of(it).is_file()) {
            let is_same = saved.stamp == Some(Stamp::of(&status)) || {
                let (file, _) = present.folder.file(present.name)?;
                Attributes::of(&file)? == saved.attributes
                    && saved.contents.equals(source, &file)? == Some(true)
            };
            if is_same && self.staying.insert(inode(&status)) {
                return Ok(());
            }
        }
        let file = self.replace(present, Folder::new_file)?;
        saved.contents.write(source, &file)?;
        Ok(saved.attributes.apply(&file)?)
    }

    /// A link if it has a `target`, and otherwise a FIFO, a socket or a whiteout.
    fn restore_node(
        &mut self,
        present: &Present<'_>,
        wanted: &Attributes,
        target: Option<&OsString>,
    ) -> io::Result<()> {
        if present
            .status
            .is_some_and(|it| Attributes::of_status(&it) == *wanted)
            && present.folder.target(present.name).ok().as_ref() == target
        {
            return Ok(());
        }
        match target {
            Some(target) => {
                self.replace(present, |folder, name| symlinkat(target, folder, name))?
            }
            None => {
                // `chmod` would follow a link that had taken its place. This gives the thread a mask of its own.
                sys::unshare(libc::CLONE_FS.cast_unsigned())?;
                let (kind, mode) = (
                    FileType::from_raw_mode(wanted.mode),
                    Mode::from_raw_mode(wanted.mode),
                );
                let mask = umask(Mode::empty());
                let made =
                    self.replace(present, |folder, name| mknodat(folder, name, kind, mode, 0));
                umask(mask);
                made?;
            }
        }
        Ok(wanted.apply_at(present.folder, present.name)?)
    }
}
