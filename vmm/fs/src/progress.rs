//! How far the guest has come in a directory. Its offsets mean nothing in a copy of the
//! directory, so after a restore the listing goes on from saved names.

use std::fs::File;
use std::mem::MaybeUninit;

use rustix::fs::{self, FileType, RawDir, SeekFrom};
use rustix::io::{Errno, Result};

use crate::state::Listed;

const BUFFER_BYTES: usize = 4096;

type Inode = (u64, FileType);

pub struct Progress {
    /// The offset of the first of `entries`.
    pub start: u64,
    /// The last reply, at any entry of which the guest may have stopped, and what the host has
    /// given beyond it. After a restore, that and all the rest.
    entries: Vec<Listed>,
    /// One for each of `entries`, unless they were restored.
    inodes: Vec<Inode>,
    pub is_restored: bool,
    /// Where the last search of `entries` ended.
    cursor: usize,
}

impl Progress {
    fn new(start: u64) -> Self {
        Self {
            start,
            entries: Vec::new(),
            inodes: Vec::new(),
            is_restored: false,
            cursor: 0,
        }
    }

    pub fn restored(start: u64, entries: Vec<Listed>) -> Self {
        Self {
            entries,
            is_restored: true,
            ..Self::new(start)
        }
    }

    /// The entries from `offset` on.
    pub fn resume(&mut self, offset: u64) -> Result<&[Listed]> {
        if offset == self.start {
            return Ok(&self.entries);
        }
        self.cursor = (self.cursor..self.entries.len())
            .chain(0..self.cursor)
            .find(|&index| self.entries[index].next == offset)
            .ok_or(Errno::STALE)?;
        Ok(&self.entries[self.cursor + 1..])
    }

    /// Goes on from `offset`, and seeks only if that lies outside of `entries`. Some file systems,
    /// such as 9p, ignore a seek while they hold entries that they have read ahead.
    pub fn go_to<'a>(
        progress: &'a mut Option<Self>,
        directory: &File,
        offset: u64,
    ) -> Result<&'a mut Self> {
        // A listing from the start is a new one.
        let current = progress.take().filter(|it| !it.is_restored && offset != 0);
        if let Some(mut current) = current
            && let Ok(left) = current.resume(offset).map(<[Listed]>::len)
        {
            let passed = current.entries.len() - left;
            current.entries.drain(..passed);
            current.inodes.drain(..passed);
            (current.start, current.cursor) = (offset, 0);
            return Ok(progress.insert(current));
        }
        fs::seek(directory, SeekFrom::Start(offset))?;
        Ok(progress.insert(Self::new(offset)))
    }

    /// One of `entries`, or the one after them, with its inode number and kind.
    pub fn get(&mut self, directory: &File, index: usize) -> Result<Option<(&Listed, Inode)>> {
        if index == self.entries.len() {
            self.read_on(directory)?;
        }
        Ok(self.entries.get(index).zip(self.inodes.get(index).copied()))
    }

    /// Adds all that one call to the host gives, and returns whether that was anything.
    fn read_on(&mut self, directory: &File) -> Result<bool> {
        let mut buffer = [MaybeUninit::uninit(); BUFFER_BYTES];
        let mut batch = RawDir::new(directory, &mut buffer);
        while let Some(entry) = batch.next() {
            let entry = match entry {
                // What stands in for a removed directory after a restore.
                Err(Errno::NOTDIR) => Err(Errno::NOENT),
                entry => entry,
            }?;
            self.inodes.push((entry.ino(), entry.file_type()));
            self.entries.push(Listed {
                name: entry.file_name().to_owned(),
                next: entry.next_entry_cookie(),
            });
            if batch.is_buffer_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// `entries` and those after them, cut short once there are more than `limit`.
    ///
    /// This reads the guest's own `directory`, and never from the start: an overlay's offsets
    /// hold for one open file, until it is rewound.
    pub fn read_to_end(&mut self, directory: &File, limit: usize) -> Result<Vec<Listed>> {
        while !self.is_restored && self.entries.len() <= limit {
            match self.read_on(directory) {
                Ok(true) => {}
                Ok(false) | Err(Errno::NOENT) => break,
                Err(errno) => return Err(errno),
            }
        }
        Ok(self.entries.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn listing_in_short_steps_is_whole_and_never_seeks() {
        let folder = tempfile::tempdir().unwrap();
        let mut expected = vec![".".to_owned(), "..".to_owned()];
        for number in 0..500 {
            expected.push(format!("file-{number:03}"));
            File::create(folder.path().join(expected.last().unwrap())).unwrap();
        }
        let directory = File::open(folder.path()).unwrap();
        let (mut progress, mut offset, mut names) = (None, 0, Vec::new());
        loop {
            let position = fs::tell(&directory).unwrap();
            let progress = Progress::go_to(&mut progress, &directory, offset).unwrap();
            assert_eq!(fs::tell(&directory).unwrap(), position);
            assert!(progress.entries.len() < 250);
            // A reply of ten entries, of which the guest takes seven.
            let reply: Vec<_> = (0..10)
                .map_while(|index| Some(progress.get(&directory, index).unwrap()?.0.clone()))
                .collect();
            if reply.is_empty() {
                break;
            }
            for entry in reply.into_iter().take(7) {
                offset = entry.next;
                names.push(entry.name.into_string().unwrap());
            }
        }
        names.sort();
        assert_eq!(names, expected);
    }
}
