//! Gives a clone its own copies of the pages that it is about to write. Left to itself, it would stop
//! for most of them twice: once to read the file's page, and again to have that copied.
//! The pages that it is about to read stay shared, and are only mapped.

use std::fs::File;
use std::io;
use std::ops::Range;

use kvm_bindings::{KVMIO, kvm_pre_fault_memory};
use kvm_ioctls::VcpuFd;
use rustix::mm::{Advice, madvise};
use vm_memory::GuestMemoryRegion;
use vmm_sys_util::ioctl::ioctl_with_mut_ref;
use vmm_sys_util::ioctl_iowr_nr;

use super::Ram;
use super::file::{self, on_host};
use super::pagemap::Kind;
use super::snapshot::set_of;
use crate::page::page_size;

ioctl_iowr_nr!(KVM_PRE_FAULT_MEMORY, KVMIO, 0xd5, kvm_pre_fault_memory);

/// Each becomes a mapping, of which Linux allows a process 65,530.
const MAX_WATCHED_PAGES: usize = 32_768;

/// The ranges are those of the memory file. Nothing here changes what a guest can see, so it may fail.
impl Ram {
    /// At a fault Linux also maps the neighbouring pages of the file, but only within one mapping.
    /// So this makes each page a mapping of its own, by a flag that alternates and has no other effect.
    pub fn watch_reads(&mut self) {
        self.is_watched = true;
        let pages = (self.from_file.ranges.iter())
            .flat_map(|part| on_host(&self.all, part))
            .flat_map(|(_, start, part)| {
                let offsets = (0..part.len()).step_by(page_size());
                offsets.map(move |offset| start.wrapping_add(offset))
            });
        for page in pages.take(MAX_WATCHED_PAGES).step_by(2) {
            // SAFETY: the page is guest memory, and the advice leaves its contents as they are.
            if unsafe { madvise(page.cast(), page_size(), Advice::LinuxDontDump) }.is_err() {
                return;
            }
        }
    }

    /// Those that have been read and not written since [`Self::watch_reads`], or none without that.
    pub fn read_pages(&self, pagemap: &File) -> io::Result<Vec<Range<usize>>> {
        if !self.is_watched {
            return Ok(Vec::new());
        }
        file::pages(&self.all, Kind::Read, &set_of(&self.from_file), pagemap).map(Vec::from_iter)
    }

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
    pub fn map_ahead(&self, vcpu: &VcpuFd, mut parts: Vec<Range<usize>>) {
        parts.sort_by_key(|part| part.start);
        parts.dedup_by(|next, last| {
            let touches = next.start == last.end;
            if touches {
                last.end = next.end;
            }
            touches
        });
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
