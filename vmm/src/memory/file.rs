//! The memory file of an image: the pieces of RAM end to end, with holes for what holds nothing.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::mm::{MapFlags, ProtFlags, mmap};
use serde::{Deserialize, Serialize};
use vm_memory::{GuestMemory, GuestMemoryMmap, GuestRegionMmap};

use super::residence;
use super::runs::runs;
use crate::Error;
use crate::arch::PAGE_SIZE;
use crate::error::{During, ImageError};
use crate::image::damaged;

/// How much is examined and written at a time.
const CHUNK: usize = 16 << 20;
/// A shorter hole is not worth the system call that leaves it out of a mapping.
const MIN_GAP: usize = 1 << 20;
const MAX_EXTENTS: usize = 256;

/// Where a memory file has data. Only these parts are mapped, so that a clone's fresh pages are
/// plain anonymous ones, and not copies of a hole that was first read into the page cache.
#[derive(Serialize, Deserialize)]
pub struct Extents {
    length: usize,
    /// In order. They may have holes too.
    ranges: Vec<Range<usize>>,
    /// The least distance between two.
    #[serde(skip)]
    gap: usize,
}

impl Default for Extents {
    fn default() -> Self {
        Self {
            length: 0,
            ranges: Vec::new(),
            gap: MIN_GAP,
        }
    }
}

impl Extents {
    /// Writes the `accessible` parts of the file, which are in order, from `memory`. `self` is what
    /// that memory was mapped from. Nothing may change it meanwhile.
    pub fn save(
        &self,
        memory: &GuestMemoryMmap,
        accessible: &[Range<usize>],
        file: &File,
    ) -> io::Result<Self> {
        let mut saved = Self {
            length: accessible.last().map_or(0, |last| last.end),
            ..Self::default()
        };
        file.set_len(saved.length as u64)?;
        for (_, start, part) in accessible.iter().flat_map(|part| on_host(memory, part)) {
            for offset in part.clone().step_by(CHUNK) {
                let (start, size) = (start.wrapping_add(offset - part.start), part.end - offset);
                // SAFETY: it is mapped and accessible, and the guest and its devices are paused.
                let chunk = unsafe { std::slice::from_raw_parts(start, size.min(CHUNK)) };
                for run in self.runs_of_data(chunk, offset)? {
                    file.write_all_at(&chunk[run.clone()], (offset + run.start) as u64)?;
                    saved.add(offset + run.start..offset + run.end);
                }
            }
        }
        Ok(saved)
    }

    /// The pages of `chunk`, which lies at `offset`, that are not all zeros.
    fn runs_of_data(&self, chunk: &[u8], offset: usize) -> io::Result<Vec<Range<usize>>> {
        static ZEROS: [u8; PAGE_SIZE] = [0; PAGE_SIZE];
        let touched = residence::touched_pages(chunk)?;
        let holds_data = chunk.chunks(PAGE_SIZE).enumerate().map(|(index, page)| {
            (touched[index] || self.contains(offset + index * PAGE_SIZE)) && page != ZEROS
        });
        Ok(runs(holds_data, PAGE_SIZE))
    }

    fn contains(&self, offset: usize) -> bool {
        let next = self.ranges.partition_point(|range| range.end <= offset);
        self.ranges
            .get(next)
            .is_some_and(|range| range.start <= offset)
    }

    fn add(&mut self, range: Range<usize>) {
        match self.ranges.last_mut() {
            Some(last) if range.start - last.end < self.gap => last.end = range.end,
            _ => self.ranges.push(range),
        }
        if self.ranges.len() > MAX_EXTENTS {
            self.gap *= 2;
            std::mem::take(&mut self.ranges)
                .into_iter()
                .for_each(|range| self.add(range));
        }
    }

    /// Puts the file, copy-on-write, in place of those parts of `memory`, which nothing uses yet.
    pub fn map(&self, memory: &GuestMemoryMmap, file: &File) -> Result<(), Error> {
        let edges = self
            .ranges
            .iter()
            .flat_map(|range| [range.start, range.end]);
        let edges: Vec<_> = edges.chain([self.length]).collect();
        if self.ranges.len() > MAX_EXTENTS
            || !edges.is_sorted()
            || !edges.iter().all(|edge| edge.is_multiple_of(PAGE_SIZE))
            || self.length > memory.iter().map(|piece| piece.size()).sum()
        {
            return Err(damaged("its map of the memory file is impossible"));
        }
        let actual = file.metadata().during("read the memory file")?.len();
        let expected = self.length as u64;
        if actual != expected {
            return Err(ImageError::MemoryLength { actual, expected }.into());
        }
        for (piece, start, part) in self.ranges.iter().flat_map(|range| on_host(memory, range)) {
            let access = ProtFlags::from_bits_retain(piece.prot().cast_unsigned());
            let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
            // SAFETY: it replaces a part of the guest's mapping, to which there are no references.
            unsafe {
                mmap(
                    start.cast(),
                    part.len(),
                    access,
                    flags,
                    file,
                    part.start as u64,
                )
            }
            .during("map the image's memory file")?;
        }
        Ok(())
    }
}

/// For each piece of RAM that holds a part of this range of the file: its address, and that part.
fn on_host<'a>(
    memory: &'a GuestMemoryMmap,
    range: &'a Range<usize>,
) -> impl Iterator<Item = (&'a GuestRegionMmap, *mut u8, Range<usize>)> {
    let mut next = 0;
    memory.iter().filter_map(move |piece| {
        let base = next;
        next += piece.size();
        let part = range.start.max(base)..range.end.min(next);
        (!part.is_empty()).then(|| (piece, piece.as_ptr().wrapping_add(part.start - base), part))
    })
}
