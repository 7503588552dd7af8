//! A vCPU's registers, which KVM names by number and reads one at a time.

use std::io;

use kvm_bindings::{
    KVM_REG_ARM_CORE, KVM_REG_ARM64, KVM_REG_ARM64_SYSREG, KVM_REG_SIZE_MASK, KVM_REG_SIZE_SHIFT,
    KVM_REG_SIZE_U64, RegList,
};
use kvm_ioctls::VcpuFd;

/// The most that the bindings take.
const MAX_REGISTERS: usize = 500;
const OF_64_BITS: u64 = KVM_REG_ARM64 | KVM_REG_SIZE_U64;

/// A core register's number is its offset in `kvm_regs`, in words of 32 bits.
pub const X0: u64 = OF_64_BITS | KVM_REG_ARM_CORE as u64;
pub const PC: u64 = X0 + 64;
/// The virtual and the physical count. KVM's number for the first is the processor's for another.
pub const COUNTERS: [u64; 2] = [
    OF_64_BITS | KVM_REG_ARM64_SYSREG as u64 | encoding(3, 14, 3, 2),
    OF_64_BITS | KVM_REG_ARM64_SYSREG as u64 | encoding(3, 14, 0, 1),
];

/// TCR2_EL1, PIRE0_EL1 and PIR_EL1. Linux 6.12 lists them even where the processor has none.
const OPTIONAL: [u64; 3] = [
    OF_64_BITS | KVM_REG_ARM64_SYSREG as u64 | encoding(0, 2, 0, 3),
    OF_64_BITS | KVM_REG_ARM64_SYSREG as u64 | encoding(0, 10, 2, 2),
    OF_64_BITS | KVM_REG_ARM64_SYSREG as u64 | encoding(0, 10, 2, 3),
];

/// Of a system register whose first operand is 3.
pub const fn encoding(op1: u64, crn: u64, crm: u64, op2: u64) -> u64 {
    3 << 14 | op1 << 11 | crn << 7 | crm << 3 | op2
}

/// Each with its value.
pub fn all(vcpu: &VcpuFd) -> io::Result<Vec<(u64, u128)>> {
    let mut list = RegList::new(MAX_REGISTERS).map_err(io::Error::other)?;
    vcpu.get_reg_list(&mut list)?;
    let read = |&id: &u64| {
        let mut bytes = [0; size_of::<u128>()];
        vcpu.get_one_reg(id, &mut bytes[..width(id)?])?;
        Ok((id, u128::from_le_bytes(bytes)))
    };
    list.as_slice().iter().map(read).collect()
}

pub fn set(vcpu: &VcpuFd, id: u64, value: u128) -> io::Result<()> {
    match vcpu.set_one_reg(id, &value.to_le_bytes()[..width(id)?]) {
        // A guest that uses one is refused for its ID registers.
        Err(error) if error.errno() == libc::ENOENT && OPTIONAL.contains(&id) => Ok(()),
        other => Ok(other.map(drop)?),
    }
}

/// Only SVE has wider ones, and no guest has that.
fn width(id: u64) -> io::Result<usize> {
    let bytes = 1 << ((id & KVM_REG_SIZE_MASK) >> KVM_REG_SIZE_SHIFT);
    let fits = bytes <= size_of::<u128>();
    fits.then_some(bytes)
        .ok_or(io::ErrorKind::InvalidInput.into())
}
