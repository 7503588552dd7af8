//! A PC with nothing but processors, interrupt controllers and a serial port.

mod boot;
mod cpuid;
mod features;
mod layout;
mod long_mode;
mod mptable;
mod msrs;
mod processor;
mod reset;
mod snapshot;
mod vcpu_state;

use kvm_bindings::{KVM_CAP_PMU_CAPABILITY, KVM_PMU_CAP_DISABLE, kvm_enable_cap};
use kvm_ioctls::{Cap, VmFd};

pub use boot::load_linux;
pub use cpuid::has_hardware_virtualization;
pub use layout::{
    GrowthArea, MMIO_START, PAGE_SIZE, SERIAL_IRQ, SERIAL_PORT, VIRTIO_IRQS, ram_ranges,
};
pub use processor::{Processor, start_at};
pub use reset::reset_reason;
pub use snapshot::{SAVING_REQUESTS, Snapshot};

use crate::Error;
use crate::error::During;

pub const SECCOMP_TARGET: seccompiler::TargetArch = seccompiler::TargetArch::x86_64;

/// `reboot=` is explained in [`reset`]. Virtio needs no bounce buffers, which would take 64 MiB.
/// A search for performance counters would put a line in an AMD host's log at each boot.
/// A restore sets the TSC and kvmclock a moment apart, which the watchdog would hold against the TSC.
/// Patched for one processor, the kernel would rewrite a thousand pages of its code to gain another.
pub const CMDLINE: &str = "console=ttyS0 reboot=triple,panic_warm swiotlb=noforce tsc=nowatchdog \
    initcall_blacklist=init_hw_perf_events noreplace-smp";

pub const REQUIRED_CAPABILITIES: [Cap; 8] = [
    Cap::UserMemory,
    Cap::Irqchip,
    Cap::Irqfd,
    Cap::Ioeventfd,
    Cap::SetTssAddr,
    Cap::ExtCpuid,
    Cap::ImmediateExit,
    // With this timer and kvmclock the guest needs no PIT, and calibrates nothing.
    Cap::TscDeadlineTimer,
];

/// Sets up what must exist before the first vCPU does.
pub fn set_up_platform(vm: &VmFd) -> Result<(), Error> {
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
