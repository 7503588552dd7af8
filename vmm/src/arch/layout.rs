//! Where RAM and the devices are, which is the same on every architecture.

use std::ops::Range;

use vm_memory::GuestAddress;

/// RAM stops here and resumes at 4 GiB, which leaves room for devices.
pub const MMIO_START: u64 = 3 << 30;
const MMIO_END: u64 = 4 << 30;

pub const SERIAL_PORT: u16 = 0x3f8;
pub const SERIAL_IRQ: u32 = 4;
/// As far as a PC's I/O APIC has pins.
pub const VIRTIO_IRQS: Range<u32> = 5..24;
/// The addresses that each virtio device has.
pub const SLOT_SIZE: u64 = 0x1000;

/// The address and interrupt line of each virtio device in turn.
pub fn slots() -> impl Iterator<Item = (u64, u32)> {
    (0..)
        .map(|slot| MMIO_START + slot * SLOT_SIZE)
        .zip(VIRTIO_IRQS)
}

/// The most RAM that fits below `limit`.
pub fn max_memory_mib(limit: u64) -> u64 {
    (limit - (MMIO_END - MMIO_START)) >> 20
}

/// The start and length of each piece of RAM. The size must have been validated.
pub fn ram_ranges(memory_mib: u64) -> Vec<(GuestAddress, usize)> {
    let size = memory_mib << 20;
    let low = size.min(MMIO_START);
    [(0, low), (MMIO_END, size - low)]
        .into_iter()
        .filter(|&(_, length)| length > 0)
        .map(|(start, length)| {
            (
                GuestAddress(start),
                usize::try_from(length).expect("a 64-bit host"),
            )
        })
        .collect()
}

/// Where RAM can be added later.
#[derive(Debug, PartialEq, Eq)]
pub struct GrowthArea {
    pub start: GuestAddress,
    pub size: usize,
    /// Linux adds memory in aligned sections of at most this size, and can fill them in part.
    pub section: usize,
}

impl GrowthArea {
    /// Room for `more_mib` above a validated `memory_mib`, or for as much of it as lies below `limit`.
    pub fn above(memory_mib: u64, more_mib: u64, limit: u64) -> Option<Self> {
        let ram_end = MMIO_END + (memory_mib << 20).saturating_sub(MMIO_START);
        let section: u64 = if ram_end < 64 << 30 {
            128 << 20
        } else {
            2 << 30
        };
        let start = ram_end.next_multiple_of(section);
        let size = more_mib
            .saturating_mul(1 << 20)
            .min(limit.saturating_sub(start));
        let bytes = |count| usize::try_from(count).expect("a 64-bit host");
        (size > 0).then(|| Self {
            start: GuestAddress(start),
            size: bytes(size.next_multiple_of(section)),
            section: bytes(section),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn growth_is_in_whole_sections_above_ram_and_within_reach() {
        let area_mib = |memory_mib, more_mib| {
            let area = GrowthArea::above(memory_mib, more_mib, 1 << 40)?;
            Some((area.start.0 >> 20, area.size >> 20))
        };
        assert_eq!(area_mib(330, 0), None);
        assert_eq!(area_mib(330, 1), Some((4096, 128)));
        assert_eq!(area_mib(3073, 1000), Some((4224, 1024)));
        assert_eq!(area_mib(65536, 1), Some((67584, 2048)));
        assert_eq!(area_mib(128, u64::MAX), Some((4096, 1020 << 10)));
        assert_eq!(area_mib(1023 << 10, 1), None);
    }
}
