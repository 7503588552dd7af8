//! What KVM provides of a machine.

use std::path::Path;
use std::sync::Arc;

use kvm_bindings::{
    KVM_ARM_IRQ_TYPE_SHIFT, KVM_ARM_IRQ_TYPE_SPI, KVM_SYSTEM_EVENT_RESET_FLAG_PSCI_RESET2,
};
use kvm_ioctls::{VcpuExit, VcpuFd, VmFd};
use vm_memory::GuestMemoryMmap;

use super::gic::{Gic, PRIVATE_IRQS};
use super::layout::PORTS;
use super::processor::{Processor, create_vcpus};
use crate::error::During;
use crate::{Error, Stop};

pub struct Platform {
    pub vm: Arc<VmFd>,
    pub(super) gic: Gic,
}

impl Platform {
    /// `connect` runs once there is an interrupt controller.
    pub fn build(
        vm: Arc<VmFd>,
        _: &Processor,
        vcpus: u8,
        connect: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(Self, Vec<VcpuFd>), Error> {
        let vcpus = create_vcpus(&vm, vcpus)?;
        let gic = Gic::create(&vm).during("create a GICv3, which the host must have")?;
        connect()?;
        Ok((Self { vm, gic }, vcpus))
    }
}

/// No program can ask the processor, but KVM starts only at EL2.
pub fn has_hardware_virtualization() -> bool {
    ["/dev/kvm", "/sys/class/misc/kvm"]
        .iter()
        .any(|it| Path::new(it).exists())
}

pub fn port_at(address: u64) -> Option<u16> {
    let offset = PORTS.contains(&address).then(|| address - PORTS.start)?;
    offset.try_into().ok()
}

/// The number that `KVM_IRQ_LINE` takes.
pub fn line_of(irq: u32) -> u32 {
    KVM_ARM_IRQ_TYPE_SPI << KVM_ARM_IRQ_TYPE_SHIFT | (PRIVATE_IRQS + irq)
}

/// Why the guest has ended, if this exit says that it has. With `reboot=panic_warm`, Linux makes
/// another call of PSCI after a panic than to reboot. KVM has had that call since Linux 5.18.
pub fn stop_of(exit: &VcpuExit<'_>, _: &GuestMemoryMmap) -> Option<Stop> {
    let is_warm = |flags: &u64| flags & u64::from(KVM_SYSTEM_EVENT_RESET_FLAG_PSCI_RESET2) != 0;
    match exit {
        VcpuExit::SystemEvent(_, [flags, ..]) if is_warm(flags) => Some(Stop::Panic),
        VcpuExit::SystemEvent(..) => Some(Stop::Reset),
        _ => None,
    }
}
