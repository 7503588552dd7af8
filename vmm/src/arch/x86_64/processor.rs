//! Creates vCPUs.

use std::io;

use kvm_bindings::{CpuId, KVM_MAX_CPUID_ENTRIES, kvm_cpuid_entry2};
use kvm_ioctls::{Kvm, VcpuFd, VmFd};
use vm_memory::GuestAddress;

use super::features::Features;
use super::{cpuid, long_mode, msrs};
use crate::Error;
use crate::error::{During, ImageError};
use crate::image::{Reader, Writer, damaged};

/// The model of processor that a guest has.
pub struct Processor {
    leaves: Vec<kvm_cpuid_entry2>,
    msrs: Vec<u32>,
}

impl Processor {
    pub fn supported_by(kvm: &Kvm) -> Result<Self, Error> {
        let supported = kvm
            .get_supported_cpuid(KVM_MAX_CPUID_ENTRIES)
            .during("read KVM's processor features")?;
        Ok(Self {
            leaves: supported.as_slice().to_vec(),
            msrs: msrs::of_a_guest(kvm).during("list KVM's model-specific registers")?,
        })
    }

    pub fn save(&self, out: &mut Writer<'_>) -> io::Result<()> {
        out.put("cpuid", &self.leaves)
    }

    /// Becomes the model that a saved guest has, if this one can do all that it could.
    pub fn restore(self, input: &mut Reader) -> Result<Self, Error> {
        let leaves: Vec<_> = input.get("cpuid")?;
        if leaves.len() > KVM_MAX_CPUID_ENTRIES {
            return Err(damaged("it has too many CPUID leaves"));
        }
        let lacking = Features::of(&self.leaves).lacks(&Features::of(&leaves));
        if !lacking.is_empty() {
            return Err(ImageError::Processor(lacking.join(", ")).into());
        }
        Ok(Self { leaves, ..self })
    }

    #[cfg(any(test, feature = "rig"))]
    pub fn that_saved(input: &mut Reader) -> Self {
        Self {
            leaves: input.get("cpuid").unwrap(),
            msrs: Vec::new(),
        }
    }

    /// All that decides whether a saved guest can run here.
    pub fn fingerprint(&self, kvm: &Kvm) -> Result<Vec<u8>, Error> {
        // It tells the guest which flaws of the processor it need not defend against.
        let immunities = msrs::read(&[msrs::ARCH_CAPABILITIES], |batch| kvm.get_msrs(batch))
            .during("read KVM's processor features")?;
        let mut bytes = Features::of(&self.leaves).summary();
        bytes.extend(self.msrs.iter().flat_map(|index| index.to_le_bytes()));
        bytes.extend(immunities.iter().flat_map(|msr| msr.1.to_le_bytes()));
        Ok(bytes)
    }

    pub(super) fn msrs(&self) -> &[u32] {
        &self.msrs
    }

    /// The end of the physical address space.
    pub fn address_limit(&self) -> u64 {
        1 << cpuid::physical_address_bits(&self.leaves)
    }

    /// All of them at once: the requests that make a vCPU could also give it nested virtualization,
    /// so a confined VMM must not have them.
    pub(super) fn create_vcpus(&self, vm: &VmFd, count: u8) -> Result<Vec<VcpuFd>, Error> {
        (0..count)
            .map(|index| self.create_vcpu(vm, index, count))
            .collect()
    }

    fn create_vcpu(&self, vm: &VmFd, index: u8, count: u8) -> Result<VcpuFd, Error> {
        let vcpu = vm.create_vcpu(index.into()).during("create a vCPU")?;
        CpuId::from_entries(&cpuid::for_vcpu(&self.leaves, index, count))
            .map_err(io::Error::other)
            .and_then(|leaves| Ok(vcpu.set_cpuid2(&leaves)?))
            .during("set a vCPU's features")?;
        msrs::write_all(&vcpu, &msrs::FIRMWARE).during("set a vCPU's model-specific registers")?;
        Ok(vcpu)
    }
}

/// Has the first vCPU start at `entry`. The kernel wakes the rest.
pub fn start_at(vcpu: &VcpuFd, entry: GuestAddress) -> Result<(), Error> {
    long_mode::enter(vcpu, entry).during("set the boot vCPU's registers")
}
