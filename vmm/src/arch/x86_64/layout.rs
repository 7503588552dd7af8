//! Where a PC's own things are in the guest's physical address space.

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

pub const IO_APIC: u32 = 0xfec0_0000;
pub const IO_APIC_PINS: u8 = 24;
pub const LOCAL_APIC: u32 = 0xfee0_0000;
pub const KVM_TSS: usize = 0xfffb_d000;
