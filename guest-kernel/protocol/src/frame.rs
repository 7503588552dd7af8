//! The greeting and the frames that follow it on a stream.

use std::io::{self, Read, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the connection was closed")]
    Closed,
    #[error("no answer came in time")]
    TimedOut,
    #[error("the peer speaks another protocol")]
    Stranger,
    #[error("the peer speaks version {theirs} of the protocol, and this program version {ours}")]
    Version { ours: u32, theirs: u32 },
    #[error("a message of {length} bytes is over the limit of {limit}")]
    Oversized { length: usize, limit: usize },
    #[error("malformed message: {0}")]
    Malformed(String),
    #[error("{0}")]
    Io(io::Error),
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};
        match error.kind() {
            UnexpectedEof | ConnectionReset | BrokenPipe => Self::Closed,
            WouldBlock | TimedOut => Self::TimedOut,
            _ => Self::Io(error),
        }
    }
}

fn malformed(error: impl ToString) -> Error {
    Error::Malformed(error.to_string())
}

/// The first twelve bytes in each direction. This layout never changes.
#[derive(Clone, Copy, Debug)]
pub struct Hello {
    pub magic: [u8; 8],
    pub version: u32,
}

impl Hello {
    /// Greets the peer, and checks its greeting.
    pub fn exchange(self, mut stream: impl Read + Write) -> Result<(), Error> {
        stream.write_all(&[&self.magic[..], &self.version.to_le_bytes()].concat())?;
        self.check(stream)
    }

    fn check(self, mut stream: impl Read) -> Result<(), Error> {
        if read_array(&mut stream)? != self.magic {
            return Err(Error::Stranger);
        }
        let (ours, theirs) = (self.version, u32::from_le_bytes(read_array(&mut stream)?));
        if ours != theirs {
            return Err(Error::Version { ours, theirs });
        }
        Ok(())
    }
}

/// What fills one frame: four little-endian bytes of length, then postcard.
pub trait Message: Serialize + DeserializeOwned {
    /// The most bytes that the sender can make the receiver read for one message.
    const LIMIT: usize;
}

pub fn send<M: Message>(mut stream: impl Write, message: &M) -> Result<(), Error> {
    let body = postcard::to_stdvec(message).map_err(malformed)?;
    let length = u32::try_from(bounded::<M>(body.len())?).map_err(malformed)?;
    Ok(stream.write_all(&[&length.to_le_bytes()[..], &body].concat())?)
}

pub fn receive<M: Message>(mut stream: impl Read) -> Result<M, Error> {
    let length = u32::from_le_bytes(read_array(&mut stream)?) as usize;
    let mut body = vec![0; bounded::<M>(length)?];
    stream.read_exact(&mut body)?;
    match postcard::take_from_bytes(&body).map_err(malformed)? {
        (message, []) => Ok(message),
        _ => Err(malformed("bytes are left over")),
    }
}

fn bounded<M: Message>(length: usize) -> Result<usize, Error> {
    let limit = M::LIMIT;
    if length > limit {
        return Err(Error::Oversized { length, limit });
    }
    Ok(length)
}

fn read_array<const N: usize>(mut stream: impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

/// A value with optional fields, such as a spec, which postcard's fixed layout cannot carry.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Json(String);

impl Json {
    pub fn of(value: &impl Serialize) -> Result<Self, Error> {
        serde_json::to_string(value).map(Self).map_err(malformed)
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_str(&self.0).map_err(malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Answer, HELLO, Notice, ProcessKey};

    const EXITED: Notice = Notice::Exited {
        process: ProcessKey(2),
        status: 137,
    };

    #[test]
    fn version_2_keeps_its_bytes() {
        assert!(HELLO.check(&b"RTAGENT\0\x02\0\0\0"[..]).is_ok());
        let mut bytes = Vec::new();
        send(&mut bytes, &EXITED).unwrap();
        assert_eq!(bytes, [3, 0, 0, 0, 1, 2, 137]);
        assert_eq!(receive::<Notice>(&bytes[..]).unwrap(), EXITED);
    }

    #[test]
    fn another_version_and_another_protocol_are_told_apart() {
        let newer = HELLO.check(&b"RTAGENT\0\x07\0\0\0"[..]);
        assert!(matches!(newer, Err(Error::Version { theirs: 7, .. })));
        let other = HELLO.check(&b"GET / HTTP/1"[..]);
        assert!(matches!(other, Err(Error::Stranger)));
    }

    #[test]
    fn a_long_frame_is_neither_sent_nor_read() {
        let claimed = receive::<Notice>(&[0xff; 4][..]);
        assert!(matches!(claimed, Err(Error::Oversized { .. })));
        let outcome = Ok(Answer::Stats(Json("x".repeat(Notice::LIMIT))));
        let mut bytes = Vec::new();
        let sent = send(&mut bytes, &Notice::Reply { call: 1, outcome });
        assert!(matches!(sent, Err(Error::Oversized { .. })) && bytes.is_empty());
    }

    #[test]
    fn a_damaged_frame_is_an_error() {
        let read = |bytes: &[u8]| receive::<Notice>(bytes).unwrap_err();
        assert!(matches!(read(&[3, 0, 0, 0, 1]), Error::Closed));
        let unknown_variant = &[1, 0, 0, 0, 99][..];
        let left_over = &[4, 0, 0, 0, 1, 2, 137, 0];
        let endless_list = &[9, 0, 0, 0, 0, 1, 0, 1, 0xff, 0xff, 0xff, 0xff, 0x7f];
        for bytes in [unknown_variant, left_over, endless_list] {
            assert!(matches!(read(bytes), Error::Malformed(_)), "{bytes:?}");
        }
    }
}
