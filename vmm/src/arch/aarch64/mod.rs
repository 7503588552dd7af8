//! An arm64 machine with nothing but processors, a GICv3, their timers and a serial port.

mod boot;
mod device_tree;
mod gic;
mod layout;
mod platform;
mod processor;
mod registers;
mod snapshot;
#[cfg(test)]
mod tests;

use kvm_ioctls::Cap;

pub use boot::{load_linux, start_at};
pub use gic::has_interrupt_controller;
pub use platform::{Platform, has_hardware_virtualization, line_of, port_at, stop_of};
pub use processor::Processor;
pub use snapshot::{SAVING_REQUESTS, Snapshot};

/// What an operator can do about a missing /dev/kvm, with hardware virtualization and without.
pub const LOAD_KVM: &str = "in a container, pass /dev/kvm in";
pub const TURN_ON_VIRTUALIZATION: &str = "use a host whose kernel has KVM and starts at EL2, such as a bare-metal one, or turn on nested virtualization in the hypervisor";

pub const SECCOMP_TARGET: seccompiler::TargetArch = seccompiler::TargetArch::aarch64;

/// `reboot=` is explained at [`stop_of`]. Virtio needs no bounce buffers, which would take 64 MiB.
pub const CMDLINE: &str = "console=ttyS0 reboot=panic_warm swiotlb=noforce";

pub const REQUIRED_CAPABILITIES: [Cap; 7] = [
    Cap::UserMemory,
    Cap::Irqfd,
    Cap::Ioeventfd,
    Cap::ImmediateExit,
    Cap::DeviceCtrl,
    Cap::OneReg,
    Cap::ArmPsci02,
];
