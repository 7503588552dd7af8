//! What virtio-mem remembers, apart from the memory's contents. A driver's reset changes none of it.

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct MemState {
    /// The blocks that the host wants the guest to have.
    pub requested: usize,
    /// Whether each block is plugged, as far into the region as KVM knows it.
    pub blocks: Vec<bool>,
    /// How many of them are.
    pub plugged: usize,
}
