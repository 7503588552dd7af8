//! What virtio-mem remembers, apart from the memory's contents. A driver's reset changes none of it.

use std::ops::Range;

use serde::{Deserialize, Serialize};

#[derive(Default)]
pub struct MemState {
    /// The blocks that the host wants the guest to have.
    pub requested: usize,
    /// Whether each block is plugged, as far into the region as KVM knows it.
    pub blocks: Vec<bool>,
    /// How many of them are.
    pub plugged: usize,
}

/// The same in an image, all in blocks.
#[derive(Serialize, Deserialize)]
pub struct Plugs {
    pub requested: usize,
    pub usable: usize,
    pub plugged: Vec<Range<usize>>,
}
