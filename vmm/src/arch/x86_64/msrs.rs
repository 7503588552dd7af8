//! Model-specific registers: which belong to a guest's state, and how to move many at once.

use std::io;
use std::ops::RangeInclusive;

use kvm_bindings::{KVM_MAX_MSR_ENTRIES, Msrs, kvm_msr_entry};
use kvm_ioctls::{Kvm, VcpuFd};

/// A register and its value.
pub type Msr = (u32, u64);

pub const TSC: u32 = 0x10;
pub const ARCH_CAPABILITIES: u32 = 0x10a;
const MTRR_DEF_TYPE: u32 = 0x2ff;

/// What firmware would have set.
pub const FIRMWARE: [Msr; 2] = [
    // IA32_MISC_ENABLE: fast string instructions, no branch tracing, no event sampling.
    (0x1a0, 1 | 1 << 11 | 1 << 12),
    // Enabled, and all memory is write-back.
    (MTRR_DEF_TYPE, 1 << 11 | 6),
];

/// What KVM lists, but an image neither holds nor may set.
const LEFT_OUT: [RangeInclusive<u32>; 18] = [
    // The TSC is saved once for all vCPUs. The next two are old names for kvmclock's registers.
    TSC..=0x12,
    // To set the address of the wall clock is to have KVM write there.
    0x4b56_4d00..=0x4b56_4d00,
    // Hyper-V's and Xen's interfaces.
    0x4000_0000..=0x4000_ffff,
    // Nested virtualization.
    0x480..=0x493,
    0xc000_0104..=0xc000_0104,
    0xc001_0114..=0xc001_0117,
    // Performance counters and tracing.
    0xc1..=0xc8,
    0x186..=0x18d,
    0x309..=0x30c,
    0x345..=0x345,
    0x38d..=0x390,
    0x3f1..=0x3f2,
    0x560..=0x587,
    0x600..=0x600,
    0xc000_0300..=0xc000_0303,
    0xc001_0000..=0xc001_0007,
    0xc001_0200..=0xc001_020b,
    // System management mode.
    0x9e..=0x9e,
];

/// Those that are saved on this host. A list of exceptions, so that a new feature's are not lost.
pub fn of_a_guest(kvm: &Kvm) -> io::Result<Vec<u32>> {
    let mut indexes = kvm.get_msr_index_list()?.as_slice().to_vec();
    indexes.retain(|index| !LEFT_OUT.iter().any(|range| range.contains(index)));
    indexes.push(MTRR_DEF_TYPE);
    Ok(indexes)
}

/// Leaves out those that `get` refuses, which belong to features that the guest does not have.
pub fn read(
    mut indexes: &[u32],
    get: impl Fn(&mut Msrs) -> Result<usize, kvm_ioctls::Error>,
) -> io::Result<Vec<Msr>> {
    let mut values = Vec::new();
    while !indexes.is_empty() {
        let mut batch = batch(indexes.iter().map(|&index| (index, 0)))?;
        let count = get(&mut batch)?;
        let batch = batch.as_slice();
        values.extend(batch[..count].iter().map(|msr| (msr.index, msr.data)));
        indexes = &indexes[batch.len().min(count + 1)..];
    }
    Ok(values)
}

/// Sets them in order, and returns the first that KVM refuses. It may refuse a zero, which is how
/// the register of an absent feature reads.
pub fn write(vcpu: &VcpuFd, mut values: &[Msr]) -> io::Result<Option<Msr>> {
    while !values.is_empty() {
        let batch = batch(values.iter().copied())?;
        let (count, size) = (vcpu.set_msrs(&batch)?, batch.as_slice().len());
        if count < size && values[count].1 != 0 {
            return Ok(Some(values[count]));
        }
        values = &values[size.min(count + 1)..];
    }
    Ok(None)
}

pub fn write_all(vcpu: &VcpuFd, values: &[Msr]) -> io::Result<()> {
    match write(vcpu, values)? {
        Some((index, _)) => Err(io::Error::other(format!("KVM refused {index:#x}"))),
        None => Ok(()),
    }
}

fn batch(values: impl Iterator<Item = Msr>) -> io::Result<Msrs> {
    let entry = |(index, data)| kvm_msr_entry {
        index,
        data,
        reserved: 0,
    };
    let entries: Vec<_> = values.take(KVM_MAX_MSR_ENTRIES - 1).map(entry).collect();
    Msrs::from_entries(&entries).map_err(io::Error::other)
}
