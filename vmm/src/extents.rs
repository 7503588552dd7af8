//! Where a memory file has data.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::page::page_size;

/// A shorter hole is not worth the system call that leaves it out of a mapping.
const MIN_GAP: usize = 1 << 20;
const MAX_EXTENTS: usize = 256;

/// Only these parts are mapped, so that a clone's fresh pages are plain anonymous ones, and not
/// copies of a hole that was first read into the page cache.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Extents {
    pub length: usize,
    /// In order. They may have holes too.
    pub ranges: Vec<Range<usize>>,
}

impl Extents {
    /// A few that cover `data`, which is in order.
    pub fn covering(length: usize, data: impl IntoIterator<Item = Range<usize>>) -> Self {
        let (mut ranges, mut gap) = (Vec::from_iter(data), MIN_GAP);
        loop {
            ranges.dedup_by(|next, last| {
                let is_near = next.start - last.end < gap;
                if is_near {
                    last.end = next.end;
                }
                is_near
            });
            if ranges.len() <= MAX_EXTENTS {
                return Self { length, ranges };
            }
            gap *= 2;
        }
    }

    pub fn is_possible(&self) -> bool {
        self.ranges.len() <= MAX_EXTENTS && are_pages_in_order(&self.ranges, self.length)
    }
}

pub(super) fn are_pages_in_order(ranges: &[Range<usize>], length: usize) -> bool {
    let edges = ranges.iter().flat_map(|range| [range.start, range.end]);
    let mut edges = edges.chain([length]);
    edges.clone().is_sorted() && edges.all(|edge| edge.is_multiple_of(page_size()))
}
