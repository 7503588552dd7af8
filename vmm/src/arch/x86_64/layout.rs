//! Where things are in the guest's physical address space.

use std::ops::Range;

use vm_memory::GuestAddress;

pub const PAGE_SIZE: usize = 4096;

/// The BIOS data area's warm-boot flag.
pub const RESET_FLAG: GuestAddress = GuestAddress(0x472);
pub const GDT: GuestAddress = GuestAddress(0x1000);
/// Three pages: one for each level down to 2 MiB pages.
pub const PAGE_TABLES: GuestAddress = GuestAddress(0x2000);
pub const BOOT_PARAMS: GuestAddress = GuestAddress(0x7000);
pub const RANDOM_SEED: GuestAddress = GuestAddress(0x8000);
pub const CMDLINE: GuestAddress = GuestAddress(0x2_0000);
/// Where a PC has video memory and firmware. Backed by RAM, but not reported as such.
pub const LEGACY_HOLE: Range<u64> = 0x9_fc00..0x10_0000;
/// The start of the firmware area that Linux searches for an MP table.
pub const MP_TABLE: u32 = 0xf_0000;

/// RAM stops here and resumes at 4 GiB, which leaves room for devices.
pub const MMIO_START: u64 = 3 << 30;
pub const MMIO_END: u64 = 4 << 30;
pub const IO_APIC: u32 = 0xfec0_0000;
pub const LOCAL_APIC: u32 = 0xfee0_0000;
pub const KVM_TSS: usize = 0xfffb_d000;

pub const SERIAL_PORT: u16 = 0x3f8;
pub const SERIAL_IRQ: u32 = 4;
pub const IO_APIC_PINS: u8 = 24;
pub const VIRTIO_IRQS: Range<u32> = 5..IO_APIC_PINS as u32;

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
