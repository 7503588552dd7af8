//! Creates vCPUs.

use std::io;

use kvm_bindings::{CpuId, KVM_MAX_CPUID_ENTRIES, Msrs, kvm_cpuid_entry2, kvm_msr_entry};
use kvm_ioctls::{Kvm, VcpuFd, VmFd};
use vm_memory::GuestAddress;

use super::layout::{MMIO_END, MMIO_START};
use super::{cpuid, long_mode};
use crate::Error;
use crate::error::During;

/// What firmware would have set, as (register, value).
const FIRMWARE_MSRS: [(u32, u64); 2] = [
    // IA32_MISC_ENABLE: fast string instructions, no branch tracing, no event sampling.
    (0x1a0, 1 | 1 << 11 | 1 << 12),
    // IA32_MTRR_DEF_TYPE: enabled, and all memory is write-back.
    (0x2ff, 1 << 11 | 6),
];

/// The model of processor that this host can give a guest.
pub struct Processor {
    leaves: Vec<kvm_cpuid_entry2>,
}

impl Processor {
    pub fn supported_by(kvm: &Kvm) -> Result<Self, Error> {
        let supported = kvm
            .get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)
            .during("read KVM's processor features")?;
        Ok(Self {
            leaves: supported.as_slice().to_vec(),
        })
    }

    /// The most RAM that the processor can address.
    pub fn max_memory_mib(&self) -> u64 {
        (self.address_limit() - (MMIO_END - MMIO_START)) >> 20
    }

    /// The end of the physical address space.
    pub fn address_limit(&self) -> u64 {
        1 << cpuid::physical_address_bits(&self.leaves)
    }

    /// Creates vCPU `index` of `count`. The first starts at `entry`, and the kernel wakes the rest.
    pub fn create_vcpu(
        &self,
        vm: &VmFd,
        index: u8,
        count: u8,
        entry: GuestAddress,
    ) -> Result<VcpuFd, Error> {
        let vcpu = vm.create_vcpu(index.into()).during("create a vCPU")?;
        CpuId::from_entries(&cpuid::for_vcpu(&self.leaves, index, count))
            .map_err(io::Error::other)
            .and_then(|leaves| Ok(vcpu.set_cpuid2(&leaves)?))
            .during("set a vCPU's features")?;
        set_firmware_msrs(&vcpu).during("set a vCPU's model-specific registers")?;
        if index == 0 {
            long_mode::enter(&vcpu, entry).during("set the boot vCPU's registers")?;
        }
        Ok(vcpu)
    }
}

fn set_firmware_msrs(vcpu: &VcpuFd) -> io::Result<()> {
    let entries = FIRMWARE_MSRS.map(|(index, data)| kvm_msr_entry {
        index,
        data,
        reserved: 0,
    });
    let accepted = vcpu.set_msrs(&Msrs::from_entries(&entries).map_err(io::Error::other)?)?;
    match entries.get(accepted) {
        Some(refused) => Err(io::Error::other(format!(
            "KVM refused {:#x}",
            refused.index
        ))),
        None => Ok(()),
    }
}
