//! Resizes, pauses and saves a guest. A request and its reply are each one `SOCK_SEQPACKET` message.

mod controller;
mod server;
#[cfg(test)]
mod tests;

pub use controller::Controller;
pub use server::{Order, Plan, Refusal, serve};

/// The code of a request.
const GET_MEMORY: u64 = 0;
const SET_MEMORY: u64 = 1;
const ADD_VCPUS: u64 = 2;
const PAUSE: u64 = 3;
/// It carries the state file and the memory file.
const SAVE: u64 = 4;
const RESUME: u64 = 5;
/// These two also carry the file for the notes. The value is a `Budget`.
const SNAPSHOT: u64 = 6;
const SUSPEND: u64 = 7;
const REBASE: u64 = 8;
const GIVE_WAY: u64 = 9;
const TRAFFIC: u64 = 10;

/// The code of a reply, whose value is the result, the limit or an `errno`.
const DONE: u64 = 0;
const PAST_LIMIT: u64 = 1;
const FAILED: u64 = 2;
/// A failure that has no `errno`. The cause follows the message, as text.
const EXPLAINED: u64 = 3;

const MESSAGE_SIZE: usize = 24;
const MAX_EXPLANATION: usize = 1024;

#[derive(Clone, Copy)]
struct Message {
    /// A reply repeats its request's, so that a late one is not taken for the next.
    serial: u64,
    code: u64,
    value: u64,
}

impl Message {
    fn encode(self) -> Vec<u8> {
        [self.serial, self.code, self.value]
            .map(u64::to_le_bytes)
            .concat()
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[serial, code, value], []) = bytes.as_chunks() else {
            return None;
        };
        let [serial, code, value] = [serial, code, value].map(u64::from_le_bytes);
        Some(Self {
            serial,
            code,
            value,
        })
    }
}
