//! A regular file's bytes, as pieces of another file.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use rustix::fs::Stat;
use serde::{Deserialize, Serialize};

use crate::sparse::{copy_range, data_ranges};

/// Two changes this close together may get one time on the coarsest file systems.
const TIME_STEP_SECONDS: u64 = 2;
/// A larger file is taken to differ, since it may be a hole of terabytes.
const MAX_COMPARED: u64 = 64 << 20;
/// A rollback runs within the sandbox's limit on memory.
const COMPARED_AT_ONCE: u64 = 1 << 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Contents {
    pub size: u64,
    /// Each part that is not a hole, with where it starts in the other file.
    pub pieces: Vec<(Range<u64>, u64)>,
}

/// While a file keeps it, it keeps its contents and attributes. No workload can set a change time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    inode: (u64, u64),
    changed: (i64, u64),
}

impl Stamp {
    pub fn of(status: &Stat) -> Self {
        Self {
            inode: (status.st_dev, status.st_ino),
            changed: (status.st_ctime, status.st_ctime_nsec),
        }
    }

    /// Whether any later change is sure to give another.
    pub fn is_settled(self) -> bool {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        self.changed.0
            < now
                .as_secs()
                .saturating_sub(TIME_STEP_SECONDS)
                .cast_signed()
    }
}

impl Contents {
    /// As pieces of that very file.
    pub fn of(file: &File, status: &Stat) -> io::Result<Self> {
        let size = status.st_size.unsigned_abs();
        let pieces = data_ranges(file, 0..size)?.into_iter();
        let pieces = pieces.map(|range| (range.clone(), range.start)).collect();
        Ok(Self { size, pieces })
    }

    pub fn is_possible(&self) -> bool {
        let edges = (self.pieces.iter()).flat_map(|(range, _)| [range.start, range.end]);
        let fits = |offset: u64| offset < 1 << 62;
        edges.chain([self.size]).is_sorted()
            && fits(self.size)
            && self.pieces.iter().all(|(_, start)| fits(*start))
    }

    /// Where the pieces are in the other file.
    pub fn sources(&self) -> impl Iterator<Item = Range<u64>> {
        (self.pieces.iter()).map(|(range, start)| *start..start + (range.end - range.start))
    }

    pub fn write(&self, source: &File, to: &File) -> io::Result<()> {
        to.set_len(self.size)?;
        let mut pieces = self.sources().zip(&self.pieces);
        pieces.try_for_each(|(from, (range, _))| copy_range(source, from, to, range.start))
    }

    /// `None` for a file of the same size that is too large to compare.
    pub fn equals(&self, source: &File, file: &File) -> io::Result<Option<bool>> {
        if file.metadata()?.len() != self.size {
            return Ok(Some(false));
        }
        if self.size > MAX_COMPARED {
            return Ok(None);
        }
        let index = |offset: u64| usize::try_from(offset).expect("it is within the limit");
        for first in (0..self.size).step_by(index(COMPARED_AT_ONCE)) {
            let end = self.size.min(first + COMPARED_AT_ONCE);
            let [mut wanted, mut found] = [(); 2].map(|()| vec![0; index(end - first)]);
            let pieces = self.pieces.iter();
            for (range, start) in pieces.filter(|(it, _)| it.start < end && it.end > first) {
                let (from, to) = (range.start.max(first), range.end.min(end));
                let part = &mut wanted[index(from - first)..index(to - first)];
                source.read_exact_at(part, start + (from - range.start))?;
            }
            file.read_exact_at(&mut found, first)?;
            if wanted != found {
                return Ok(Some(false));
            }
        }
        Ok(Some(true))
    }
}
