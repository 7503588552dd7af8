//! What a VMM says about a save, beside the image. No other release reads it, and it is not to be believed.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::extents::{Extents, are_pages_in_order};
use crate::kept::Kept;

/// Enough for every other page of 16 GiB.
const MAX_BYTES: u64 = 48 << 20;
/// The connections and the offers that a VMM can have.
const MAX_STREAMS: usize = 2048;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Notes {
    /// Present if the memory file lacks what has not changed.
    pub changes: Option<Changes>,
    pub kept: Kept,
    /// When the guest's clocks were read.
    pub(crate) time: Option<SystemTime>,
    /// The pages of the base that a rehearsal has read. They follow the rest, and may be missing.
    #[serde(skip)]
    pub(crate) read: Vec<Range<usize>>,
}

/// How the memory differs from its *base*, the file that it was mapped from. All are offsets in both files.
#[derive(Debug, Serialize, Deserialize)]
pub struct Changes {
    pub(crate) base: Extents,
    pub(crate) changed: Vec<Range<usize>>,
    pub(crate) unchanged: Vec<Range<usize>>,
    pub(crate) length: usize,
}

impl Changes {
    /// What has to be copied from the base to make the memory file whole. It is in order.
    pub fn unchanged(&self) -> &[Range<usize>] {
        &self.unchanged
    }
}

impl Notes {
    pub(crate) fn write(&self, file: &File) -> io::Result<()> {
        let bytes = postcard::to_stdvec(&(self, &self.read));
        file.write_all_at(&bytes.map_err(io::Error::other)?, 0)
    }

    pub fn read(file: &File) -> io::Result<Self> {
        let length = file.metadata()?.len().min(MAX_BYTES);
        let mut bytes = vec![0; length.try_into().map_err(io::Error::other)?];
        file.read_exact_at(&mut bytes, 0)?;
        let notes = postcard::take_from_bytes(&bytes).map(|(notes, rest)| Self {
            read: postcard::from_bytes(rest).unwrap_or_default(),
            ..notes
        });
        let notes = notes.ok().filter(Self::is_possible);
        notes.ok_or_else(|| io::Error::other("the VMM's notes make no sense"))
    }

    fn is_possible(&self) -> bool {
        let is_ordered = |it: &Changes| {
            are_pages_in_order(&it.changed, it.length)
                && are_pages_in_order(&it.unchanged, it.length)
                && are_pages_in_order(&self.read, it.length)
        };
        // With repeats, it could have us open more than it may itself.
        let files: BTreeSet<_> = self.kept.files.iter().collect();
        files.len() == self.kept.files.len()
            && self.kept.streams.len() <= MAX_STREAMS
            && self.changes.as_ref().is_none_or(is_ordered)
    }
}
