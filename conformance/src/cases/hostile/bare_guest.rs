//! A guest with no kernel, which sends FUSE requests that Linux never would.
//!
//! The image holds a queue with all the requests. Its few instructions find the virtio-fs device,
//! offer it each in turn, wait for the last answer, and crash.

use std::arch::global_asm;

/// Where the image is loaded. The others are offsets in it, after the code.
const BASE: u64 = 0x20_0000;
const SETTINGS: usize = 0x800;
const COUNT: usize = 0xc00;
const PAGE_TABLES: usize = 0x1000;
const DESCRIPTORS: usize = 0x5000;
const AVAILABLE: usize = 0x6000;
const USED: usize = 0x7000;
const REPLIES: usize = 0x9000;
const REQUESTS: usize = 0x1_0000;
pub const REPLY_BYTES: usize = 256;

const NEXT: u16 = 1;
const DEVICE_WRITES: u16 = 2;
const HEADER_BYTES: usize = 40;
const WRITE: u64 = 16;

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

const fn at(offset: usize) -> u64 {
    BASE + offset as u64
}

pub struct BareGuest {
    image: Vec<u8>,
    descriptors: u16,
    requests: u16,
}

impl BareGuest {
    pub fn new() -> Self {
        let mut guest = Self {
            image: vec![0; REQUESTS],
            descriptors: 0,
            requests: 0,
        };
        guest.put(0, &BARE_GUEST_CODE);
        // Two huge pages are mapped to themselves: the image's, and the devices'.
        let [top, middle, low, high] = [0, 1, 2, 3].map(|page| PAGE_TABLES + page * 0x1000);
        let (table, huge_page) = (|offset| at(offset) | 3, |address: u64| address | 0x83);
        guest.put(top, &longs(&[table(middle)]));
        guest.put(middle, &longs(&[table(low), 0, 0, table(high)]));
        guest.put(low, &longs(&[0, huge_page(BASE)]));
        guest.put(high, &longs(&[huge_page(3 << 30)]));
        let settings = [
            (0x24, 1), // Of the features, version 1.
            (0x20, 1),
            (0x30, 1), // The request queue, at its largest.
            (0x80, at(DESCRIPTORS)),
            (0x90, at(AVAILABLE)),
            (0xa0, at(USED)),
            (0x44, 1),
            (0x70, 0b1111), // The driver is ready.
        ];
        guest.put(
            SETTINGS,
            &longs(&settings.map(|(register, value)| value << 32 | register)),
        );
        guest
    }

    /// Queues a request, and returns its place among the replies.
    pub fn request(&mut self, opcode: u64, node: u64, fields: &[u64], names: &[&str]) -> usize {
        let mut body = longs(fields);
        body.extend(names.iter().flat_map(|name| name.bytes().chain([0])));
        self.queue(opcode, node, &body, (0, 0))
    }

    /// Writes all the replies so far to an open file, which is how a case gets to see them.
    pub fn report(&mut self, node: u64, handle: u64) {
        let length = usize::from(self.requests) * REPLY_BYTES;
        let body = longs(&[handle, 0, length as u64, 0, 0]);
        self.queue(WRITE, node, &body, (at(REPLIES), length));
    }

    pub fn send_from_outside_memory(&mut self) {
        self.queue(WRITE, 1, &[], (1 << 35, 4096));
    }

    fn queue(&mut self, opcode: u64, node: u64, body: &[u8], data: (u64, usize)) -> usize {
        let (start, place) = (self.image.len(), usize::from(self.requests));
        let length = HEADER_BYTES + body.len();
        self.image.extend(longs(&[
            opcode << 32 | (length + data.1) as u64,
            0,
            node,
            0,
            0,
        ]));
        self.image.extend(body);
        self.requests += 1;
        self.put(COUNT, &self.requests.to_le_bytes());
        self.put(AVAILABLE + 4 + 2 * place, &self.descriptors.to_le_bytes());
        self.describe((at(start), length), NEXT);
        if data.1 > 0 {
            self.describe(data, NEXT);
        }
        self.describe(
            (at(REPLIES + place * REPLY_BYTES), REPLY_BYTES),
            DEVICE_WRITES,
        );
        place
    }

    fn describe(&mut self, (address, length): (u64, usize), flags: u16) {
        let place = DESCRIPTORS + 16 * usize::from(self.descriptors);
        self.descriptors += 1;
        let rest = u64::from(self.descriptors) << 48 | u64::from(flags) << 32 | length as u64;
        self.put(place, &longs(&[address, rest]));
    }

    fn put(&mut self, offset: usize, bytes: &[u8]) {
        self.image[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    /// As an x86-64 ELF executable with one segment.
    pub fn kernel(&self) -> Vec<u8> {
        let (size, mut file) = (self.image.len() as u64, b"\x7fELF\x02\x01\x01\0".to_vec());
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
        file.extend(&self.image);
        file
    }
}

fn longs(values: &[u64]) -> Vec<u8> {
    values
        .iter()
        .flat_map(|value| value.to_le_bytes())
        .collect()
}
