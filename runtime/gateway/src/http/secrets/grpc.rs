//! Following the messages in a gRPC reply, so that a whole one need not wait for the next.

use std::io;

/// A flag for compression, and a length.
const PREFIX: usize = 5;

#[derive(Default)]
pub struct Messages {
    prefix: Vec<u8>,
    left: usize,
}

impl Messages {
    /// Whether a message ends with these bytes.
    pub fn end_with(&mut self, mut bytes: &[u8]) -> io::Result<bool> {
        loop {
            let passed = self.left.min(bytes.len());
            (self.left, bytes) = (self.left - passed, &bytes[passed..]);
            let Some(byte) = bytes.split_off_first() else {
                return Ok(self.left == 0 && self.prefix.is_empty());
            };
            self.prefix.push(*byte);
            if let Ok([flag, length @ ..]) = <[u8; PREFIX]>::try_from(&self.prefix[..]) {
                if flag != 0 {
                    return Err(io::Error::other("a compressed message cannot be checked"));
                }
                self.left = u32::from_be_bytes(length) as usize;
                self.prefix.clear();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ends_are_found_wherever_the_stream_is_cut_and_compression_is_refused() {
        let stream = b"\0\0\0\0\x02hi\0\0\0\0\0\0\0\0\0\x01!";
        for cut in 1..stream.len() {
            let mut messages = Messages::default();
            assert_eq!(
                messages.end_with(&stream[..cut]).unwrap(),
                [7, 12].contains(&cut)
            );
            assert!(messages.end_with(&stream[cut..]).unwrap());
        }
        assert!(Messages::default().end_with(b"\x01\0\0\0\x01x").is_err());
    }
}
