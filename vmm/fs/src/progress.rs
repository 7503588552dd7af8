//! How far the guest has come in a directory. Its offsets mean nothing in a copy of the
//! directory, so after a restore the listing goes on from saved names.

use std::fs::File;
use std::mem::MaybeUninit;

use rustix::fs::{self, RawDir, SeekFrom};
use rustix::io::{Errno, Result};

use crate::host::Status;
use crate::state::Listed;

pub struct Progress {
    /// The offset of the first of `entries`.
    pub start: u64,
    /// The last reply, at any entry of which the guest may have stopped. After a restore, that
    /// and all the rest.
    pub entries: Vec<Listed>,
    pub is_restored: bool,
    /// Where the last search of `entries` ended.
    cursor: usize,
}

impl Progress {
    pub fn new(start: u64) -> Self {
        Self {
            start,
            entries: Vec::new(),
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

    /// `entries` and those after them, cut short once there are more than `limit`.
    ///
    /// This reads the guest's own `directory`, and never from the start: an overlay's offsets
    /// hold for one open file, until it is rewound.
    pub fn to_end(&self, directory: &File, limit: usize) -> Result<Vec<Listed>> {
        let mut all = self.entries.clone();
        let Some(last) = all.last().filter(|_| !self.is_restored) else {
            return Ok(all);
        };
        // Once a directory is removed, ext4 refuses the offsets that it gave out.
        if Status::of(directory)?.0.stx_nlink == 0 {
            return Ok(all);
        }
        fs::seek(directory, SeekFrom::Start(last.next))?;
        let mut buffer = vec![MaybeUninit::uninit(); 1 << 15];
        let mut rest = RawDir::new(directory, &mut buffer);
        while all.len() <= limit {
            match rest.next().transpose() {
                Ok(Some(entry)) => all.push(Listed {
                    name: entry.file_name().to_owned(),
                    next: entry.next_entry_cookie(),
                }),
                Ok(None) | Err(Errno::NOENT) => break,
                Err(errno) => return Err(errno),
            }
        }
        Ok(all)
    }
}
