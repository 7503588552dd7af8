//! What KVM provides of a machine.

use std::sync::Arc;

use kvm_bindings::{KVM_CAP_PMU_CAPABILITY, KVM_PMU_CAP_DISABLE, kvm_enable_cap};
use kvm_ioctls::{Cap, Kvm, VcpuFd, VmFd};

use super::layout;
use super::processor::Processor;
use crate::Error;
use crate::error::During;

pub struct Platform {
    pub vm: Arc<VmFd>,
}

impl Platform {
    /// `connect` runs once there are interrupt controllers.
    pub fn build(
        vm: Arc<VmFd>,
        processor: &Processor,
        vcpus: u8,
        connect: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(Self, Vec<VcpuFd>), Error> {
        set_up(&vm)?;
        connect()?;
        let vcpus = processor.create_vcpus(&vm, vcpus)?;
        Ok((Self { vm }, vcpus))
    }
}

/// The processor has instructions for them.
pub fn port_at(_address: u64) -> Option<u16> {
    None
}

/// The number that `KVM_IRQ_LINE` takes.
pub fn line_of(irq: u32) -> u32 {
    irq
}

/// Sets up what must exist before the first vCPU does.
fn set_up(vm: &VmFd) -> Result<(), Error> {
    vm.set_tss_address(layout::KVM_TSS)
        .during("place KVM's task state segment")?;
    vm.create_irq_chip()
        .during("create the interrupt controllers")?;
    // Emulated performance counters are attack surface that no sandbox needs.
    if vm.check_extension_raw(KVM_CAP_PMU_CAPABILITY.into()) > 0 {
        let disable = kvm_enable_cap {
            cap: KVM_CAP_PMU_CAPABILITY,
            args: [KVM_PMU_CAP_DISABLE.into(), 0, 0, 0],
            ..Default::default()
        };
        vm.enable_cap(&disable)
            .during("turn off the guest's performance counters")?;
    }
    Ok(())
}

pub fn has_interrupt_controller(kvm: &Kvm) -> bool {
    kvm.check_extension(Cap::Irqchip)
}
