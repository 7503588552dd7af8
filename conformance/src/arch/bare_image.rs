//! Where things are in the image of a guest with no kernel.

/// Where the image is loaded. The others are offsets in it, after the code.
pub const BASE: u64 = 0x20_0000;
pub const SETTINGS: usize = 0x800;
pub const COUNT: usize = 0xc00;
pub const DESCRIPTORS: usize = 0x5000;
pub const AVAILABLE: usize = 0x6000;
pub const USED: usize = 0x7000;
pub const REPLIES: usize = 0x9000;
pub const REQUESTS: usize = 0x1_0000;

pub const fn at(offset: usize) -> u64 {
    BASE + offset as u64
}

pub fn longs(values: &[u64]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}
