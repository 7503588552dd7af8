//! Where arm64's own things are in the guest's physical address space.

use std::ops::Range;

use vm_memory::GuestAddress;

pub const DEVICE_TREE: GuestAddress = GuestAddress(0x1000);
pub const KERNEL: GuestAddress = GuestAddress(2 << 20);

/// In the place of a PC's I/O ports. `guest-kernel/share/arch/aarch64.h` knows it too.
pub const PORTS: Range<u64> = 0xd000_0000..0xd000_1000;
pub const DISTRIBUTOR: u64 = 0xe000_0000;
pub const DISTRIBUTOR_SIZE: u64 = 0x1_0000;
/// One for each vCPU.
pub const REDISTRIBUTORS: u64 = DISTRIBUTOR + DISTRIBUTOR_SIZE;
pub const REDISTRIBUTOR_SIZE: u64 = 0x2_0000;

/// The lower two levels of the affinity that KVM gives a vCPU.
pub fn affinity(index: u8) -> u32 {
    u32::from(index >> 4) << 8 | u32::from(index & 0xf)
}
