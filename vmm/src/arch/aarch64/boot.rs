//! Loads Linux as arm64's boot protocol asks, with no firmware.

use std::io;

use kvm_ioctls::VcpuFd;
use linux_loader::loader::KernelLoader;
use linux_loader::loader::pe::PE;
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use super::device_tree::{self, Chosen};
use super::layout::{DEVICE_TREE, KERNEL};
use super::registers;
use crate::Error;
use crate::arch::loading::{Linux, load_initrd, random_seed, terminated};
use crate::error::During;

/// Writes everything that the kernel needs into memory, and returns its entry point.
pub fn load_linux(memory: &GuestMemoryMmap, mut linux: Linux) -> Result<GuestAddress, Error> {
    let loaded = PE::load(memory, Some(KERNEL), &mut linux.kernel, None).map_err(Error::Kernel)?;
    let (start, size) = load_initrd(memory, linux.initrd, loaded.kernel_end)?;
    let chosen = Chosen {
        cmdline: terminated(&linux.cmdline)?,
        initrd: start..start + size,
        seed: random_seed()?,
    };
    let tree = device_tree::build(memory, linux.vcpus, linux.devices, &chosen);
    let tree = (tree.map_err(io::Error::other)).during("write the guest's device tree")?;
    (memory.write_slice(&tree, DEVICE_TREE)).map_err(Error::BootData)?;
    Ok(loaded.kernel_load)
}

/// Has the first vCPU start at `entry`. The kernel wakes the rest through PSCI.
pub fn start_at(vcpu: &VcpuFd, entry: GuestAddress) -> Result<(), Error> {
    // KVM has put it in EL1, with its interrupts masked.
    [(registers::PC, entry), (registers::X0, DEVICE_TREE)]
        .into_iter()
        .try_for_each(|(id, address)| registers::set(vcpu, id, address.0.into()))
        .during("set the boot vCPU's registers")
}
