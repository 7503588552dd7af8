//! The memory file of an image: the pieces of RAM end to end, with holes for what holds nothing.
//!
//! Every range here is one of that file's. The guest and its devices must be paused, or not yet running.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rangemap::RangeSet;
use rustix::mm::{MapFlags, ProtFlags, mmap, mmap_anonymous};
use vm_memory::{GuestMemory, GuestMemoryMmap, GuestRegionMmap};

use super::pagemap::{self, Kind};
use super::runs::runs;
use crate::Error;
use crate::error::{During, ImageError};
use crate::extents::Extents;
use crate::image::damaged;
use crate::page::page_size;

/// How much is examined and written at a time.
const CHUNK: usize = 16 << 20;
const IN_PLACE: MapFlags = (MapFlags::PRIVATE.union(MapFlags::FIXED)).union(MapFlags::NORESERVE);

/// The pages of `parts` that are of this kind.
pub fn pages(
    memory: &GuestMemoryMmap,
    kind: Kind,
    parts: &RangeSet<usize>,
    pagemap: &File,
) -> io::Result<RangeSet<usize>> {
    let mut all = RangeSet::new();
    for (start, chunk) in chunks(memory, parts) {
        let found = pagemap::pages(pagemap, kind, start.addr(), chunk.len())?;
        all.extend(found.into_iter().map(|run| shifted(run, chunk.start)));
    }
    Ok(all)
}

/// Writes the pages of `parts` that are not all zeros, and returns those. They must be accessible.
pub fn write(
    memory: &GuestMemoryMmap,
    parts: &RangeSet<usize>,
    file: &File,
) -> io::Result<RangeSet<usize>> {
    let mut written = RangeSet::new();
    for (range, bytes) in data_in(memory, parts) {
        file.write_all_at(bytes, range.start as u64)?;
        written.insert(range);
    }
    Ok(written)
}

pub fn has_more_data_than(bytes: u64, memory: &GuestMemoryMmap, parts: &RangeSet<usize>) -> bool {
    let mut total = 0;
    data_in(memory, parts).any(|(range, _)| {
        total += range.len() as u64;
        total > bytes
    })
}

/// The runs of pages that are not all zeros.
fn data_in<'a>(
    memory: &'a GuestMemoryMmap,
    parts: &'a RangeSet<usize>,
) -> impl Iterator<Item = (Range<usize>, &'a [u8])> {
    /// As large as any page.
    static ZEROS: [u8; 64 << 10] = [0; 64 << 10];
    chunks(memory, parts).flat_map(|(start, chunk)| {
        // SAFETY: it is mapped and accessible, and the guest and its devices are paused.
        let bytes = unsafe { std::slice::from_raw_parts(start, chunk.len()) };
        let data = runs(
            bytes
                .chunks(page_size())
                .map(|page| *page != ZEROS[..page.len()]),
            page_size(),
        );
        (data.into_iter()).map(move |run| (shifted(run.clone(), chunk.start), &bytes[run]))
    })
}

/// Copies these parts of the file into `memory`. One that is not accessible is an error.
pub fn read(memory: &GuestMemoryMmap, parts: &[Range<usize>], file: &File) -> io::Result<()> {
    for (_, start, part) in parts.iter().flat_map(|part| on_host(memory, part)) {
        // SAFETY: it lies in the guest's mapping, to which there are no references, and only the kernel writes to it.
        let bytes = unsafe { std::slice::from_raw_parts_mut(start, part.len()) };
        file.read_exact_at(bytes, part.start as u64)?;
    }
    Ok(())
}

/// Puts the file, copy-on-write, in place of those parts of `memory`.
pub fn map(extents: &Extents, memory: &GuestMemoryMmap, file: &File) -> Result<(), Error> {
    if !extents.is_possible() || extents.length > memory.iter().map(|piece| piece.size()).sum() {
        return Err(damaged("its map of the memory file is impossible"));
    }
    let actual = file.metadata().during("read the memory file")?.len();
    let expected = extents.length as u64;
    if actual != expected {
        return Err(ImageError::MemoryLength { actual, expected }.into());
    }
    for (piece, start, part) in extents.ranges.iter().flat_map(|it| on_host(memory, it)) {
        let (size, offset) = (part.len(), part.start as u64);
        // SAFETY: it replaces a part of the guest's mapping, to which there are no references.
        unsafe { mmap(start.cast(), size, access_of(piece), IN_PLACE, file, offset) }
            .during("map the image's memory file")?;
    }
    Ok(())
}

/// Puts untouched pages in place of these parts of `memory`.
pub fn unmap(memory: &GuestMemoryMmap, parts: &RangeSet<usize>) -> io::Result<()> {
    for (piece, start, part) in parts.iter().flat_map(|part| on_host(memory, part)) {
        // SAFETY: it replaces a part of the guest's mapping, to which there are no references.
        unsafe { mmap_anonymous(start.cast(), part.len(), access_of(piece), IN_PLACE) }?;
    }
    Ok(())
}

fn access_of(piece: &GuestRegionMmap) -> ProtFlags {
    ProtFlags::from_bits_retain(piece.prot().cast_unsigned())
}

fn shifted(range: Range<usize>, by: usize) -> Range<usize> {
    range.start + by..range.end + by
}

fn chunks<'a>(
    memory: &'a GuestMemoryMmap,
    parts: &'a RangeSet<usize>,
) -> impl Iterator<Item = (*mut u8, Range<usize>)> {
    let parts = parts.iter().flat_map(|part| on_host(memory, part));
    parts.flat_map(|(_, start, part)| {
        let Range { start: first, end } = part;
        let chunk = move |at: usize| (start.wrapping_add(at - first), at..end.min(at + CHUNK));
        part.step_by(CHUNK).map(chunk)
    })
}

/// For each piece of RAM that holds a part of this range of the file: its address, and that part.
pub fn on_host<'a>(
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
