//! The processor state in which Linux's 64-bit entry point expects to start.

use kvm_bindings::{kvm_regs, kvm_segment};
use kvm_ioctls::VcpuFd;
use vm_memory::{Address, Bytes, GuestAddress, GuestMemoryError, GuestMemoryMmap};

use super::layout::{BOOT_PARAMS, GDT, PAGE_TABLES};

/// The boot protocol fixes flat code at selector 0x10 and flat data at 0x18.
const DESCRIPTORS: [u64; 4] = [0, 0, 0x00af_9b00_0000_ffff, 0x00cf_9300_0000_ffff];
const GDT_LIMIT: u16 = 4 * 8 - 1;

const PRESENT_AND_WRITABLE: u64 = 0b11;
const HUGE_PAGE: u64 = 1 << 7;

const CR0_PROTECTED: u64 = 1;
const CR0_EXTENSION_TYPE: u64 = 1 << 4;
const CR0_PAGING: u64 = 1 << 31;
const CR4_PAE: u64 = 1 << 5;
const EFER_LONG_MODE_ENABLED_AND_ACTIVE: u64 = 1 << 8 | 1 << 10;
const RFLAGS_ALWAYS_SET: u64 = 1 << 1;

/// Writes the descriptor table, and page tables that map the first GiB to itself.
pub fn write_tables(memory: &GuestMemoryMmap) -> Result<(), GuestMemoryError> {
    memory.write_obj(DESCRIPTORS, GDT)?;
    let [top, middle, bottom] = [0, 1, 2].map(|page| PAGE_TABLES.unchecked_add(page << 12));
    memory.write_obj(middle.0 | PRESENT_AND_WRITABLE, top)?;
    memory.write_obj(bottom.0 | PRESENT_AND_WRITABLE, middle)?;
    (0..512u64).try_for_each(|page| {
        let entry = page << 21 | HUGE_PAGE | PRESENT_AND_WRITABLE;
        memory.write_obj(entry, bottom.unchecked_add(page * 8))
    })
}

pub fn enter(vcpu: &VcpuFd, entry: GuestAddress) -> Result<(), kvm_ioctls::Error> {
    let flat = kvm_segment {
        limit: u32::MAX,
        present: 1,
        s: 1,
        g: 1,
        ..Default::default()
    };
    let code = kvm_segment {
        selector: 0x10,
        type_: 0xb,
        l: 1,
        ..flat
    };
    let data = kvm_segment {
        selector: 0x18,
        type_: 0x3,
        db: 1,
        ..flat
    };

    let mut special = vcpu.get_sregs()?;
    special.cs = code;
    [special.ds, special.es, special.fs, special.gs, special.ss] = [data; 5];
    (special.gdt.base, special.gdt.limit) = (GDT.0, GDT_LIMIT);
    // With no interrupt table, a fault before the kernel has its own ends the guest at once.
    special.idt.limit = 0;
    special.cr0 = CR0_PROTECTED | CR0_EXTENSION_TYPE | CR0_PAGING;
    special.cr3 = PAGE_TABLES.0;
    special.cr4 = CR4_PAE;
    special.efer = EFER_LONG_MODE_ENABLED_AND_ACTIVE;
    vcpu.set_sregs(&special)?;

    vcpu.set_regs(&kvm_regs {
        rip: entry.0,
        rsi: BOOT_PARAMS.0,
        rflags: RFLAGS_ALWAYS_SET,
        ..Default::default()
    })
}
