//! Everything that depends on the processor's architecture.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod layout;
mod loading;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use layout::{
    GrowthArea, MMIO_START, SERIAL_IRQ, SERIAL_PORT, SLOT_SIZE, VIRTIO_IRQS, max_memory_mib,
    ram_ranges, slots,
};
pub use loading::Linux;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;

/// Each architecture, with the record that its images begin with.
pub const FIRST_RECORDS: [(&str, &str); 2] = [("x86_64", "cpuid"), ("aarch64", "arm64")];
