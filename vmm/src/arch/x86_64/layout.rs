//! Where things are in the guest's physical address space.

use std::ops::Range;

use vm_memory::GuestAddress;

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
