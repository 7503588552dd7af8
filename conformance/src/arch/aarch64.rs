use std::arch::global_asm;

use super::bare_image::{AVAILABLE, COUNT, SETTINGS, USED, at};

/// Those that mean nothing here.
pub const FOREIGN_CASES: &[&str] = &[
    "guest_faults::test_bed_offers_no_instruction_that_corrupts_the_flags",
    "hardened_calls::x32_is_closed",
];
pub const OTHER_ARCHITECTURE: &str = "x86_64";
/// The place of this architecture's numbers among those of a call, before the 32-bit ones.
pub const COLUMN: usize = 2;
pub const CLOCK_SOURCE: &str = "arch_sys_counter";
pub const END_OF_A_BARE_GUEST: &str = "shut down";

global_asm!(
    ".pushsection .rodata",
    ".balign 4",
    ".globl BARE_GUEST_CODE",
    "BARE_GUEST_CODE:",
    // The header of an Image: a size, so that the offset of zero counts, and the magic number.
    "b 1f",
    ".org BARE_GUEST_CODE + 16",
    ".word 1",
    ".org BARE_GUEST_CODE + 56",
    ".word 0x644d5241, 0",
    "1: ldr w10, ={settings}",
    "ldr w11, ={available}",
    "ldr w12, ={used}",
    "ldr w13, ={count}",
    // The devices have a page each from 3 GiB up, and virtio-fs has the ID 26.
    "ldr w9, =0xbffff000",
    "2: add w9, w9, 0x1000",
    "ldr w0, [x9, 8]",
    "cmp w0, 26",
    "b.ne 2b",
    // Pairs of a register and its value, up to a register of zero.
    "3: ldp w1, w0, [x10], 8",
    "cbz w1, 4f",
    "str w0, [x9, x1]",
    "b 3b",
    // One at a time, since the server would take them side by side.
    "4: add w0, w0, 1",
    "strh w0, [x11, 2]",
    "mov w1, 1",
    "str w1, [x9, 0x50]",
    "5: ldr w1, [x9, 8]",
    "ldrh w1, [x12, 2]",
    "cmp w0, w1",
    "b.ne 5b",
    "ldrh w1, [x13]",
    "cmp w0, w1",
    "b.ne 4b",
    // PSCI's SYSTEM_OFF.
    "ldr w0, =0x84000008",
    "hvc 0",
    ".ltorg",
    ".org BARE_GUEST_CODE + 256",
    ".popsection",
    settings = const at(SETTINGS),
    available = const at(AVAILABLE),
    used = const at(USED),
    count = const at(COUNT),
);

// SAFETY: the assembly above pads it to this size, in a section that never changes.
unsafe extern "C" {
    safe static BARE_GUEST_CODE: [u8; 256];
}

/// Newer servers cannot run 32-bit programs, and then Linux refuses their personality.
pub fn has_compat_mode() -> bool {
    const PER_LINUX32: libc::c_ulong = 8;
    // SAFETY: it takes no pointer, and affects only this thread, which then ends.
    let attempt = std::thread::spawn(|| unsafe { libc::personality(PER_LINUX32) });
    attempt.join().unwrap() >= 0
}

pub fn bare_kernel(mut image: Vec<u8>) -> Vec<u8> {
    image[..BARE_GUEST_CODE.len()].copy_from_slice(&BARE_GUEST_CODE);
    image
}

pub fn reserved_flags_after_an_exchange() -> Option<u64> {
    None
}
