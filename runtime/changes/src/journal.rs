//! Changes to a root that can be undone. Nothing is removed before the commit: it is moved aside.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use runtier_container::sys::random;
use rustix::fs::{AtFlags, Mode, fstat, mkdirat, renameat, unlinkat};
use rustix::io::{Errno, Result};

use crate::attributes::Attributes;
use crate::folder::{Folder, at, parent_of};
use crate::undo_log::{Change, Step, UndoLog};

/// Dropping it undoes them.
pub struct Journal {
    root: OwnedFd,
    log: UndoLog,
    /// In the root, since nothing can be moved out of an overlay. It is made when it is first needed.
    aside: Option<Folder>,
    aside_name: OsString,
    moved: u64,
}

impl Journal {
    /// With a `log`, another process can [`resume`](Self::resume) it.
    pub fn new(root: OwnedFd, log: Option<File>) -> io::Result<Self> {
        let name = format!(".runtier-{:016x}", u64::from_ne_bytes(random()));
        let status = fstat(&root)?;
        let mut journal = Self {
            root,
            log: UndoLog::new(log)?,
            aside: None,
            aside_name: name.clone().into(),
            moved: 0,
        };
        journal.note(name.as_ref(), Change::Began(status.st_dev, status.st_ino))?;
        Ok(journal)
    }

    /// Unless its last owner has finished with it.
    pub fn resume(root: OwnedFd, log: File) -> io::Result<Option<Self>> {
        let (log, status) = (UndoLog::read(log)?, fstat(&root)?);
        let Some(Step { path, change }) = log.step(0) else {
            return Ok(None);
        };
        if !matches!(*change, Change::Began(dev, ino) if (dev, ino) == (status.st_dev, status.st_ino))
        {
            return Err(io::Error::other("another root is there now"));
        }
        Ok(Some(Self {
            aside: Folder::open(&root, path.as_ref()).ok(),
            aside_name: path.clone(),
            // Past any name that the folder aside has.
            moved: u64::from_ne_bytes(random()) >> 1,
            root,
            log,
        }))
    }

    /// Before anything in the folder changes.
    pub fn note_attributes(&mut self, path: &Path, attributes: Attributes) -> io::Result<()> {
        self.note(path, Change::Attributes(attributes))
    }

    fn note(&mut self, path: &Path, change: Change) -> io::Result<()> {
        let path = path.into();
        self.log.push(Step { path, change })
    }

    /// The outer error is the log's.
    fn take_step<T>(
        &mut self,
        path: &Path,
        change: Change,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> io::Result<Result<T>> {
        self.note(path, change)?;
        let outcome = work(self);
        if outcome.is_err() {
            self.log.truncate(self.log.count() - 1)?;
        }
        Ok(outcome)
    }

    pub fn make<T>(&mut self, path: &Path, make: impl FnOnce() -> Result<T>) -> io::Result<T> {
        Ok(self.take_step(path, Change::Made, |_| make())??)
    }

    /// With all that is below it.
    pub fn remove(&mut self, path: &Path) -> io::Result<()> {
        let mut waiting = vec![(path.to_owned(), false)];
        while let Some((path, is_emptied)) = waiting.pop() {
            let (parent, name) = parent_of(&self.root, &path)?;
            if is_emptied {
                let remove = |_: &mut Self| unlinkat(&parent, name, AtFlags::REMOVEDIR);
                self.take_step(&path, Change::RemovedFolder, remove)??;
                continue;
            }
            self.moved += 1;
            let number = self.moved;
            let rename = |own: &mut Self| renameat(&parent, name, own.aside()?, number.to_string());
            match self.take_step(&path, Change::Moved(number), rename)? {
                // An overlay does not move a folder of its image.
                Err(Errno::XDEV) => {
                    let folder = Folder::open(&parent, name.as_ref())?;
                    self.note_attributes(&path, Attributes::of(&folder)?)?;
                    waiting.push((path.clone(), true));
                    waiting.extend(folder.names()?.iter().map(|it| (path.join(it), false)));
                }
                other => other?,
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

    /// From here on the changes stay.
    pub fn commit(&mut self) -> io::Result<()> {
        self.log.truncate(1)
    }

    pub fn clean_up(mut self) -> io::Result<()> {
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

    /// It may never have been taken, or have been undone already.
    fn undo_last(&mut self, path: &Path) -> Result<()> {
        let last = self.log.step(self.log.count() - 1);
        let is_done =
            |outcome: Result<()>, sign| outcome.or_else(|it| (it == sign).then_some(()).ok_or(it));
        match last.map(|step| &step.change) {
            None | Some(Change::Began(..)) => Ok(()),
            Some(Change::Made) => {
                let (parent, name) = parent_of(&self.root, path)?;
                if parent.status(name)?.is_none() || unlink_unless_folder(&parent, name)? {
                    return Ok(());
                }
                // A mount point may have been made in it since.
                unlinkat(&parent, name, AtFlags::REMOVEDIR).or_else(|_| {
                    self.moved += 1;
                    let number = self.moved.to_string();
                    renameat(&parent, name, self.aside()?, number)
                })
            }
            Some(Change::Moved(number)) => {
                let ((parent, name), number) = (parent_of(&self.root, path)?, number.to_string());
                is_done(renameat(self.aside()?, number, parent, name), Errno::NOENT)
            }
            Some(Change::RemovedFolder) => {
                let (parent, name) = parent_of(&self.root, path)?;
                is_done(mkdirat(parent, name, Mode::RWXU), Errno::EXIST)
            }
            Some(Change::Attributes(attributes)) => {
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
        for index in (1..self.log.count()).rev() {
            let path = self.log.step(index).map(|it| it.path.clone());
            let path = path.unwrap_or_default();
            if let Err(errno) = self.undo_last(path.as_ref()) {
                let (error, aside) = (at(path.as_ref(), errno), self.aside_name.display());
                log::error!("put back {error}; the root's /{aside} has what was there");
                is_whole = false;
            }
            let _ = self.log.truncate(index);
        }
        if is_whole {
            let _ = self.remove_aside();
        }
        let _ = self.log.truncate(0);
    }
}

/// Returns whether it did.
fn unlink_unless_folder(folder: &Folder, name: &OsStr) -> Result<bool> {
    match unlinkat(folder, name, AtFlags::empty()) {
        Err(Errno::ISDIR) => Ok(false),
        other => other.map(|()| true),
    }
}
