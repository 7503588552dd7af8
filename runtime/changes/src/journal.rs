//! Changes to a root that can be undone. Nothing is removed before the commit: it is moved aside.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, Mode, mkdirat, renameat, unlinkat};
use rustix::io::{Errno, Result};

use crate::attributes::Attributes;
use crate::folder::{Folder, at, parent_of};

/// Dropping it undoes them.
pub struct Journal {
    root: OwnedFd,
    steps: Vec<Step>,
    /// In the root, since nothing can be moved out of an overlay. It is made when it is first needed.
    aside: Option<Folder>,
    aside_name: OsString,
    moved: u64,
}

enum Step {
    Made(PathBuf),
    /// With its name in the folder aside.
    Moved(PathBuf, u64),
    RemovedFolder(PathBuf),
    /// What a folder had before.
    Attributes(PathBuf, Attributes),
}

impl Journal {
    pub fn new(root: OwnedFd) -> Self {
        let number = u64::from_ne_bytes(runtier_container::sys::random());
        Self {
            root,
            steps: Vec::new(),
            aside: None,
            aside_name: format!(".runtier-{number:016x}").into(),
            moved: 0,
        }
    }

    /// Before anything in the folder changes.
    pub fn note_attributes(&mut self, path: &Path, attributes: Attributes) {
        self.steps.push(Step::Attributes(path.into(), attributes));
    }

    pub fn note_made(&mut self, path: &Path) {
        self.steps.push(Step::Made(path.into()));
    }

    /// With all that is below it.
    pub fn remove(&mut self, path: &Path) -> Result<()> {
        let mut waiting = vec![(path.to_owned(), false)];
        while let Some((path, is_emptied)) = waiting.pop() {
            let (parent, name) = parent_of(&self.root, &path)?;
            if is_emptied {
                unlinkat(&parent, name, AtFlags::REMOVEDIR)?;
                self.steps.push(Step::RemovedFolder(path));
                continue;
            }
            self.moved += 1;
            let number = self.moved;
            match renameat(&parent, name, self.aside()?, number.to_string()) {
                Ok(()) => self.steps.push(Step::Moved(path, number)),
                // An overlay does not move a folder of its image.
                Err(Errno::XDEV) => {
                    let folder = Folder::open(&parent, name.as_ref())?;
                    self.note_attributes(&path, Attributes::of(&folder)?);
                    waiting.push((path.clone(), true));
                    waiting.extend(folder.names()?.iter().map(|it| (path.join(it), false)));
                }
                Err(errno) => return Err(errno),
            }
        }
        Ok(())
    }

    fn aside(&mut self) -> Result<&Folder> {
        if self.aside.is_none() {
            mkdirat(&self.root, &self.aside_name, Mode::RWXU)?;
            self.aside = Some(Folder::open(&self.root, self.aside_name.as_ref())?);
        }
        Ok(self.aside.as_ref().expect("it was just made"))
    }

    /// The changes stay, even if what was moved aside cannot be removed.
    pub fn commit(mut self) -> io::Result<()> {
        self.steps.clear();
        (self.remove_aside()).map_err(|errno| at(self.aside_name.as_ref(), errno))
    }

    fn remove_aside(&mut self) -> Result<()> {
        let Some(aside) = self.aside.take() else {
            return Ok(());
        };
        // What is deeper moves up first, so that no depth is too great.
        loop {
            let names = aside.names()?;
            if names.is_empty() {
                break;
            }
            for name in names {
                if !unlink_unless_folder(&aside, &name)? {
                    self.remove_level(&aside, &name)?;
                }
            }
        }
        let root = Folder::open(&self.root, "".as_ref())?;
        let attributes = Attributes::of(&root)?;
        unlinkat(&root, &self.aside_name, AtFlags::REMOVEDIR)?;
        attributes.apply(&root)
    }

    fn remove_level(&mut self, aside: &Folder, name: &OsStr) -> Result<()> {
        let folder = Folder::open(aside, name.as_ref())?;
        for inner in folder.names()? {
            if !unlink_unless_folder(&folder, &inner)? {
                self.moved += 1;
                renameat(&folder, &inner, aside, self.moved.to_string())?;
            }
        }
        unlinkat(aside, name, AtFlags::REMOVEDIR)
    }

    fn undo(&mut self, step: &Step) -> Result<()> {
        match step {
            Step::Made(path) => {
                let (parent, name) = parent_of(&self.root, path)?;
                if unlink_unless_folder(&parent, name)? {
                    return Ok(());
                }
                // A mount point may have been made in it since.
                unlinkat(&parent, name, AtFlags::REMOVEDIR).or_else(|_| {
                    self.moved += 1;
                    let number = self.moved.to_string();
                    renameat(&parent, name, self.aside()?, number)
                })
            }
            Step::Moved(path, number) => {
                let (parent, name) = parent_of(&self.root, path)?;
                renameat(self.aside()?, number.to_string(), parent, name)
            }
            Step::RemovedFolder(path) => {
                let (parent, name) = parent_of(&self.root, path)?;
                mkdirat(parent, name, Mode::RWXU)
            }
            Step::Attributes(path, attributes) => {
                let folder = Folder::open(&self.root, path)?;
                if Attributes::of(&folder)? == *attributes {
                    return Ok(());
                }
                attributes.apply(folder)
            }
        }
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        let mut is_whole = true;
        while let Some(step) = self.steps.pop() {
            if let Err(errno) = self.undo(&step) {
                let (Step::Made(path)
                | Step::Moved(path, _)
                | Step::RemovedFolder(path)
                | Step::Attributes(path, _)) = step;
                let (error, aside) = (at(&path, errno), self.aside_name.display());
                log::error!("put back {error}; the root's /{aside} has what was there");
                is_whole = false;
            }
        }
        if is_whole {
            let _ = self.remove_aside();
        }
    }
}

/// Returns whether it did.
fn unlink_unless_folder(folder: &Folder, name: &OsStr) -> Result<bool> {
    match unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => Ok(false),
        other => other.map(|()| true),
    }
}
