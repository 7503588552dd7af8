//! A PC with nothing but processors, interrupt controllers and a serial port.

mod boot;
mod cpuid;
mod features;
#[cfg(test)]
mod format_tests;
mod layout;
mod long_mode;
mod mptable;
mod msrs;
mod platform;
mod processor;
mod reset;
mod snapshot;
mod vcpu_state;

use kvm_ioctls::Cap;

pub use boot::load_linux;
pub use cpuid::has_hardware_virtualization;
pub use platform::{Platform, has_interrupt_controller, line_of, port_at};
pub use processor::{Processor, start_at};
pub use reset::stop_of;
pub use snapshot::{SAVING_REQUESTS, Snapshot};

/// What an operator can do about a missing /dev/kvm, with hardware virtualization and without.
pub const LOAD_KVM: &str = "load the kvm_intel or kvm_amd module (it needs VT-x or AMD-V turned on in the firmware) and, in a container, pass /dev/kvm in";
pub const TURN_ON_VIRTUALIZATION: &str =
    "turn on VT-x or AMD-V in the firmware, or nested virtualization in the hypervisor";

pub const SECCOMP_TARGET: seccompiler::TargetArch = seccompiler::TargetArch::x86_64;

/// `reboot=` is explained in [`reset`]. Virtio needs no bounce buffers, which would take 64 MiB.
/// A search for performance counters would put a line in an AMD host's log at each boot.
/// A restore sets the TSC and kvmclock a moment apart, which the watchdog would hold against the TSC.
/// Patched for one processor, the kernel would rewrite a thousand pages of its code to gain another.
pub const CMDLINE: &str = "console=ttyS0 reboot=triple,panic_warm swiotlb=noforce tsc=nowatchdog \
    initcall_blacklist=init_hw_perf_events noreplace-smp";

pub const REQUIRED_CAPABILITIES: [Cap; 7] = [
    Cap::UserMemory,
    Cap::Irqfd,
    Cap::Ioeventfd,
    Cap::SetTssAddr,
    Cap::ExtCpuid,
    Cap::ImmediateExit,
    // With this timer and kvmclock the guest needs no PIT, and calibrates nothing.
    Cap::TscDeadlineTimer,
];
