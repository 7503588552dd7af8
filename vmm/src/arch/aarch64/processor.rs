//! Creates vCPUs.

use std::arch::asm;
use std::io;

use kvm_bindings::{KVM_ARM_VCPU_POWER_OFF, KVM_ARM_VCPU_PSCI_0_2, kvm_vcpu_init};
use kvm_ioctls::{Kvm, VcpuFd, VmFd};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::error::{During, ImageError};
use crate::image::{Reader, Writer, damaged};

const RECORD: &str = "arm64";
/// Where KVM does not say.
const USUAL_ADDRESS_BITS: u32 = 40;
const MIN_ADDRESS_BITS: u32 = 32;
/// Half of what the guest's kernel can map.
const MAX_ADDRESS_BITS: u32 = 46;

/// What a saved guest needs of its host, beyond the features that KVM compares in its registers.
#[derive(Serialize, Deserialize)]
pub struct Processor {
    pub(super) counter_hz: u64,
    address_bits: u32,
    /// The host's, on whose edges the parts of the memory file begin.
    page_size: usize,
}

impl Processor {
    #[expect(clippy::unnecessary_wraps, reason = "it can fail on x86-64")]
    pub fn supported_by(kvm: &Kvm) -> Result<Self, Error> {
        let bits = u32::try_from(kvm.get_host_ipa_limit()).ok();
        Ok(Self::with(
            bits.filter(|&it| it > 0).unwrap_or(USUAL_ADDRESS_BITS),
        ))
    }

    #[cfg(any(test, feature = "rig"))]
    pub fn that_saved(input: &mut Reader) -> Self {
        (input.get(RECORD)).unwrap_or_else(|_| Self::with(USUAL_ADDRESS_BITS))
    }

    fn with(address_bits: u32) -> Self {
        let counter_hz;
        // SAFETY: Linux lets every program read this register.
        unsafe { asm!("mrs {}, cntfrq_el0", out(reg) counter_hz, options(nomem, nostack)) };
        Self {
            counter_hz,
            address_bits: address_bits.min(MAX_ADDRESS_BITS),
            page_size: crate::page::page_size(),
        }
    }

    pub fn save(&self, out: &mut Writer<'_>) -> io::Result<()> {
        out.put(RECORD, self)
    }

    /// Becomes the model that a saved guest has, if this one can do all that it could.
    pub fn restore(self, input: &mut Reader) -> Result<Self, Error> {
        let saved: Self = input.get(RECORD)?;
        let lacking = if saved.address_bits < MIN_ADDRESS_BITS {
            return Err(damaged("its addresses are too short"));
        } else if saved.counter_hz != self.counter_hz {
            format!("a counter that runs at {} Hz", saved.counter_hz)
        } else if saved.address_bits > self.address_bits {
            format!("addresses of {} bits", saved.address_bits)
        } else if saved.page_size < self.page_size {
            format!("a kernel with pages of {} KiB", saved.page_size >> 10)
        } else {
            let address_bits = saved.address_bits;
            return Ok(Self {
                address_bits,
                ..self
            });
        };
        Err(ImageError::Processor(lacking).into())
    }

    /// All that can be told without a vCPU about whether a saved guest can run here.
    pub fn fingerprint(&self, _: &Kvm) -> Result<Vec<u8>, Error> {
        let all = (self, rustix::param::linux_hwcap());
        (postcard::to_stdvec(&all).map_err(io::Error::other)).during("identify the processor")
    }

    /// The end of the physical address space.
    pub fn address_limit(&self) -> u64 {
        1 << self.address_bits
    }
}

/// All of them at once, since the GIC takes no more after it has been set up. They have no
/// performance counters, SVE or nested virtualization, which is attack surface that no sandbox needs.
pub fn create_vcpus(vm: &VmFd, count: u8) -> Result<Vec<VcpuFd>, Error> {
    let mut model = kvm_vcpu_init::default();
    (vm.get_preferred_target(&mut model)).during("read KVM's processor model")?;
    let create = |index: u8| {
        let vcpu = vm.create_vcpu(index.into()).during("create a vCPU")?;
        model.features[0] =
            1 << KVM_ARM_VCPU_PSCI_0_2 | u32::from(index > 0) << KVM_ARM_VCPU_POWER_OFF;
        vcpu.vcpu_init(&model).during("set a vCPU's features")?;
        Ok(vcpu)
    };
    (0..count).map(create).collect()
}
