//! A guest with no kernel, which sends FUSE requests that Linux never would.
//!
//! The image holds a queue with all the requests. Its few instructions find the virtio-fs device,
//! offer it each in turn, wait for the last answer, and stop.

use crate::arch::bare_image::{
    AVAILABLE, COUNT, DESCRIPTORS, REPLIES, REQUESTS, SETTINGS, USED, at, longs,
};

pub const REPLY_BYTES: usize = 256;

const NEXT: u16 = 1;
const DEVICE_WRITES: u16 = 2;
const HEADER_BYTES: usize = 40;
const WRITE: u64 = 16;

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

    pub fn kernel(&self) -> Vec<u8> {
        crate::arch::bare_kernel(self.image.clone())
    }
}
