//! Saving a root. Most is copied while the workload runs, and only the rest while it is paused.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use rustix::fs::{FallocateFlags, FileType, Stat, fallocate};

use crate::attributes::Attributes;
use crate::contents::{Contents, Stamp};
use crate::folder::{Folder, at, is_device, kind_of};
use crate::index::{Entry, Index, SavedFile, SavedFolder};
use crate::sparse::copy_range;
use crate::tree::Tree;

/// File systems share only whole blocks.
const BLOCK: u64 = 4096;
/// About what an entry takes in memory.
const ENTRY_BYTES: u64 = 256;
/// A piece is in the index, and among those that were copied.
const PIECE_BYTES: u64 = 48;
/// The list is in memory, outside any limit of the sandbox's.
const MAX_LISTED: u64 = 512 << 20;

pub struct Capture<'a> {
    tree: &'a Tree,
    /// Without one, only the sizes are noted.
    data: Option<&'a File>,
    /// When the container was created, in seconds and nanoseconds.
    created: (i64, u64),
    room: u64,
    end: u64,
    listed: u64,
    copied: HashMap<Stamp, Contents>,
    used: HashSet<Stamp>,
    is_paused: bool,
}

impl<'a> Capture<'a> {
    /// Copies what is not changing. Past `room` bytes it fails with `QuotaExceeded`.
    pub fn begin(
        tree: &'a Tree,
        data: Option<&'a File>,
        created: SystemTime,
        room: u64,
    ) -> io::Result<Self> {
        let created = created
            .duration_since(SystemTime::UNIX_EPOCH)
            .unwrap_or_default();
        let mut capture = Self {
            tree,
            data,
            created: (
                created.as_secs().cast_signed(),
                created.subsec_nanos().into(),
            ),
            room,
            end: 0,
            listed: 0,
            copied: HashMap::new(),
            used: HashSet::new(),
            is_paused: false,
        };
        capture.walk()?;
        capture.listed = 0;
        Ok(capture)
    }

    /// The bytes that it has taken so far.
    pub fn size(&self) -> u64 {
        self.end + self.listed
    }

    /// Nothing may change the root meanwhile. Also returns its size.
    pub fn finish(mut self, room: u64) -> io::Result<(Index, u64)> {
        (self.is_paused, self.room) = (true, room);
        self.used.clear();
        let index = self.walk()?;
        self.check_room(0)?;
        let outdated = self.copied.iter().filter(|it| !self.used.contains(it.0));
        for range in outdated.flat_map(|(_, contents)| contents.sources()) {
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            // Where there are no holes, it only takes space.
            let punch = |data| fallocate(data, flags, range.start, range.end - range.start);
            let _ = self.data.map(punch);
        }
        Ok((index, self.size()))
    }

    fn walk(&mut self) -> io::Result<Index> {
        let (mut index, mut waiting) = (Index::default(), VecDeque::from([(PathBuf::new(), true)]));
        let mut last_folder = 0;
        while let Some((path, follows_image)) = waiting.pop_front() {
            let open = || {
                let folder = Folder::open(&self.tree.root, &path)?;
                let untouched = self.tree.untouched_in(&path, follows_image)?;
                Ok((folder.names()?, Attributes::of(&folder)?, untouched, folder))
            };
            let Some((names, attributes, untouched, folder)) = self.unless_raced(&path, open())?
            else {
                continue;
            };
            self.listed += attributes.size();
            let mut entries = Vec::new();
            for name in names {
                let path = path.join(&name);
                let entry = (untouched.has(&name).map_err(io::Error::from))
                    .and_then(|is_untouched| self.entry(&folder, &name, is_untouched));
                let Some(mut entry) = self.unless_raced(&path, entry)?.flatten() else {
                    continue;
                };
                if let Entry::Folder(place) = &mut entry {
                    last_folder += 1;
                    *place = last_folder;
                    waiting.push_back((path, untouched.follows_image()));
                }
                entries.push((name, entry));
            }
            index.0.push(SavedFolder {
                attributes,
                entries,
            });
        }
        Ok(index)
    }

    /// A workload that is running may change anything under us.
    fn unless_raced<T>(&self, path: &Path, outcome: io::Result<T>) -> io::Result<Option<T>> {
        let is_full = |kind| {
            matches!(
                kind,
                ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::OutOfMemory
            )
        };
        match outcome {
            Err(error) if !self.is_paused && !is_full(error.kind()) => Ok(None),
            other => other.map(Some).map_err(|error| at(path, error)),
        }
    }

    fn entry(
        &mut self,
        folder: &Folder,
        name: &OsStr,
        is_untouched: bool,
    ) -> io::Result<Option<Entry>> {
        self.listed += ENTRY_BYTES;
        self.check_room(0)?;
        if is_untouched {
            return Ok(Some(Entry::Untouched));
        }
        let status = folder.status(name)?.ok_or(ErrorKind::NotFound)?;
        let plain = Attributes::of_status(&status);
        Ok(match kind_of(&status) {
            FileType::Directory => Some(Entry::Folder(0)),
            FileType::Symlink => Some(Entry::Link(plain, folder.target(name)?)),
            FileType::RegularFile => self.file(folder, name)?.map(Entry::File),
            _ if is_device(&status) => None,
            _ => Some(Entry::Special(plain)),
        })
    }

    fn file(&mut self, folder: &Folder, name: &OsStr) -> io::Result<Option<SavedFile>> {
        let (file, status) = folder.file(name)?;
        let stamp = Stamp::of(&status);
        let is_settled = stamp.is_settled();
        if !is_settled && !self.is_paused {
            return Ok(None);
        }
        // A write sets the change time when it begins, and the size when it ends.
        let is_whole = |it: &&Contents| it.size == status.st_size.unsigned_abs();
        let contents = match self.copied.get(&stamp).filter(is_whole) {
            Some(contents) => contents.clone(),
            None => self.copy(&file, &status)?,
        };
        self.used.insert(stamp);
        self.copied.insert(stamp, contents.clone());
        let attributes = Attributes::of(&file)?;
        self.listed += attributes.size() + PIECE_BYTES * contents.pieces.len() as u64;
        Ok(Some(SavedFile {
            attributes,
            contents,
            stamp: is_settled.then_some(stamp),
            inode: (status.st_dev, status.st_ino),
            is_original: (status.st_ctime, status.st_ctime_nsec) < self.created,
        }))
    }

    fn copy(&mut self, file: &File, status: &Stat) -> io::Result<Contents> {
        let Some(data) = self.data else {
            let size = status.st_size.unsigned_abs();
            return Ok(Contents {
                size,
                ..Contents::default()
            });
        };
        // The search for holes also waits for a write that had begun before the stamp was read.
        let mut contents = Contents::of(file, status)?;
        for (range, start) in &mut contents.pieces {
            let length = range.end - range.start;
            self.check_room(length + BLOCK)?;
            *start = self
                .end
                .next_multiple_of(if length < 4 * BLOCK { 1 } else { BLOCK });
            self.end = *start + length;
            copy_range(file, range.clone(), data, *start)?;
        }
        Ok(contents)
    }

    fn check_room(&self, more: u64) -> io::Result<()> {
        if self.listed > MAX_LISTED {
            let reason = format!(
                "the list of its files would take over {} MiB",
                MAX_LISTED >> 20
            );
            return Err(io::Error::new(ErrorKind::OutOfMemory, reason));
        }
        if self.size().saturating_add(more) > self.room {
            return Err(ErrorKind::QuotaExceeded.into());
        }
        Ok(())
    }
}
