//! Finding the stretches in a list of flags.

use std::ops::Range;

/// The stretches where `flags` are set, if each flag stands for `unit`.
pub fn runs(flags: impl Iterator<Item = bool>, unit: usize) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for (index, _) in flags.enumerate().filter(|&(_, set)| set) {
        match runs.last_mut() {
            Some(last) if last.end == index * unit => last.end += unit,
            _ => runs.push(index * unit..(index + 1) * unit),
        }
    }
    runs
}
