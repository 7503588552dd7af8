use std::arch::global_asm;

use super::bare_image::{AVAILABLE, BASE, COUNT, SETTINGS, USED, at, longs};

/// Those that mean nothing here.
pub const FOREIGN_CASES: &[&str] = &[];
pub const OTHER_ARCHITECTURE: &str = "aarch64";
/// The place of this architecture's numbers among those of a call, before the 32-bit ones.
pub const COLUMN: usize = 0;
pub const CLOCK_SOURCE: &str = "tsc";
pub const END_OF_A_BARE_GUEST: &str = "triple fault";
const PAGE_TABLES: usize = 0x1000;

global_asm!(
    ".pushsection .rodata",
    ".globl BARE_GUEST_CODE",
    "BARE_GUEST_CODE:",
    "mov eax, {page_tables}",
    "mov cr3, rax",
    // The devices have a page each from 3 GiB up, and virtio-fs has the ID 26.
    "mov ebx, 0xbffff000",
    "2: add ebx, 0x1000",
    "mov eax, [rbx + 8]",
    "cmp eax, 26",
    "jne 2b",
    // Pairs of a register and its value, up to a register of zero.
    "mov esi, {settings}",
    "3: mov edi, [rsi]",
    "mov eax, [rsi + 4]",
    "mov [rbx + rdi], eax",
    "add esi, 8",
    "cmp dword ptr [rsi], 0",
    "jne 3b",
    // One at a time, since the server would take them side by side.
    "xor eax, eax",
    "4: inc eax",
    "mov [{available} + 2], ax",
    "mov dword ptr [rbx + 0x50], 1",
    // The read is an exit, without which Bochs never interrupts this guest.
    "5: mov edx, [rbx + 8]",
    "cmp ax, [{used} + 2]",
    "jne 5b",
    "cmp ax, [{count}]",
    "jne 4b",
    "ud2",
    ".org BARE_GUEST_CODE + 128",
    ".popsection",
    page_tables = const at(PAGE_TABLES),
    settings = const at(SETTINGS),
    available = const at(AVAILABLE),
    used = const at(USED),
    count = const at(COUNT),
);

// SAFETY: the assembly above pads it to this size, in a section that never changes.
unsafe extern "C" {
    safe static BARE_GUEST_CODE: [u8; 128];
}

/// As an ELF executable with one segment.
pub fn bare_kernel(mut image: Vec<u8>) -> Vec<u8> {
    let mut put = |offset, bytes: &[u8]| image[offset..][..bytes.len()].copy_from_slice(bytes);
    put(0, &BARE_GUEST_CODE);
    // Two huge pages are mapped to themselves: the image's, and the devices'.
    let [top, middle, low, high] = [0, 1, 2, 3].map(|page| PAGE_TABLES + page * 0x1000);
    let (table, huge_page) = (|offset| at(offset) | 3, |address: u64| address | 0x83);
    put(top, &longs(&[table(middle)]));
    put(middle, &longs(&[table(low), 0, 0, table(high)]));
    put(low, &longs(&[0, huge_page(BASE)]));
    put(high, &longs(&[huge_page(3 << 30)]));
    let (size, mut file) = (image.len() as u64, b"\x7fELF\x02\x01\x01\0".to_vec());
    file.extend(longs(&[
        0,
        1 << 32 | 62 << 16 | 2,
        BASE,
        64,
        0,
        56 << 48 | 64 << 32,
        1,
    ]));
    file.extend(longs(&[7 << 32 | 1, 120, BASE, BASE, size, size, 8]));
    file.extend(&image);
    file
}

#[expect(clippy::unnecessary_wraps, reason = "arm64 has no such instruction")]
pub fn reserved_flags_after_an_exchange() -> Option<u64> {
    const RESERVED: u64 = 1 << 15 | 1 << 23;
    let mut flags = 0_u64;
    if is_x86_feature_detected!("cmpxchg16b") {
        let mut target = 1_u128;
        // SAFETY: the target is aligned and differs from rdx:rax, so only those and the flags change.
        unsafe {
            std::arch::asm!(
                "pushfq; popfq; cmp rax, {stale}; cmpxchg16b [{target}]; pushfq; pop rcx",
                stale = const RESERVED,
                target = in(reg) &raw mut target,
                out("rcx") flags,
                inout("rax") 0_u64 => _,
                inout("rdx") 0_u64 => _,
            );
        }
    }
    Some(flags & RESERVED)
}

pub fn has_compat_mode() -> bool {
    true
}
