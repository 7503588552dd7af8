//! Gives a clone its own copies of the pages that it is about to write. Left to itself, it would stop
//! for most of them twice: once to read the file's page, and again to have that copied.

use std::ops::Range;

use kvm_bindings::{KVMIO, kvm_pre_fault_memory};
use kvm_ioctls::VcpuFd;
use rustix::mm::{Advice, madvise};
use vm_memory::GuestMemoryRegion;
use vmm_sys_util::ioctl::ioctl_with_mut_ref;
use vmm_sys_util::ioctl_iowr_nr;

use super::Ram;
use super::file::on_host;

ioctl_iowr_nr!(KVM_PRE_FAULT_MEMORY, KVMIO, 0xd5, kvm_pre_fault_memory);

/// Both take ranges of the memory file. They change nothing that a guest can see, so they may fail.
impl Ram {
    /// Best before KVM knows the memory, which would be told of each page. It needs Linux 5.14.
    pub fn copy_ahead(&self, parts: &[Range<usize>]) {
        for (_, start, part) in parts.iter().flat_map(|part| on_host(&self.all, part)) {
            // SAFETY: the range is guest memory, and the advice leaves its contents as they are.
            if unsafe { madvise(start.cast(), part.len(), Advice::LinuxPopulateWrite) }.is_err() {
                return;
            }
        }
    }

    /// Enters them in KVM's page tables, so that the guest does not stop at all. It needs Linux 6.11.
    pub fn map_ahead(&self, vcpu: &VcpuFd, parts: &[Range<usize>]) {
        for (piece, start, part) in parts.iter().flat_map(|part| on_host(&self.all, part)) {
            let mut range = kvm_pre_fault_memory {
                gpa: piece.start_addr().0 + (start.addr() - piece.as_ptr().addr()) as u64,
                size: part.len() as u64,
                ..Default::default()
            };
            // SAFETY: KVM reads and writes only this structure.
            if unsafe { ioctl_with_mut_ref(vcpu, KVM_PRE_FAULT_MEMORY(), &mut range) } != 0 {
                return;
            }
        }
    }
}
