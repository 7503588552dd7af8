//! Which pages the process has written to or read, found without touching them.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::runs::runs;
use crate::page::page_size;

const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;
const OF_A_FILE: u64 = 1 << 61;

#[derive(Clone, Copy)]
pub enum Kind {
    /// Each of the others reads as the file that it is mapped from, or else as zeros.
    Anonymous,
    /// Those of a file that are in the page tables.
    Read,
}

/// The offsets of such pages among the `size` bytes at `address`.
pub fn pages(
    pagemap: &File,
    kind: Kind,
    address: usize,
    size: usize,
) -> io::Result<Vec<Range<usize>>> {
    let mut entries = vec![[0; 8]; size / page_size()];
    pagemap.read_exact_at(
        entries.as_flattened_mut(),
        (address / page_size() * 8) as u64,
    )?;
    let is_such = |entry| match kind {
        Kind::Anonymous => entry & (PRESENT | SWAPPED) != 0 && entry & OF_A_FILE == 0,
        Kind::Read => entry & PRESENT != 0 && entry & OF_A_FILE != 0,
    };
    let entries = entries.into_iter().map(u64::from_ne_bytes);
    Ok(runs(entries.map(is_such), page_size()))
}
