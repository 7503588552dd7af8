//! The bounds on a guest's size and on its image, which errors quote.

/// The most vCPUs that the guest kernel is configured for.
pub const MAX_VCPUS: u8 = 64;

/// The least RAM in which the guest kernel boots with room to spare.
pub const MIN_MEMORY_MIB: u64 = 64;

/// The newest format of a saved guest that this program reads and writes.
pub const IMAGE_VERSION: u32 = 1;
