//! How much of a request or a reply is held at once.

pub const MAX_HEAD: usize = 128 << 10;

pub const MAX_HEADERS: usize = 1000;

pub const REQUEST_TOO_LARGE: &str = "the request has more than 1,000 headers or 128 KiB of them";

pub const REPLY_TOO_LARGE: &str = "the reply has more than 1,000 headers or 128 KiB of them";

/// What rustls may hold for a peer that has stalled.
pub const TLS_BUFFER: usize = 32 << 10;

/// Of all the bodies that are read whole before they are judged.
pub const MAX_HELD: usize = 16 << 20;

/// HTTP/2 requests under way in all, and on one connection.
pub const MAX_STREAMS: usize = 1024;

pub const STREAMS_AT_ONCE: u32 = 100;

pub const MAX_HTTP2_HEAD: u32 = 64 << 10;

/// For each HTTP/2 stream whose peer has stalled.
pub const SEND_BUFFER: usize = 32 << 10;

/// How many HTTP/2 connections have [`Windows::WIDE`].
pub const MAX_WIDE: usize = 8;

/// What an HTTP/2 peer may send before we have passed it on.
#[derive(Clone, Copy)]
pub struct Windows {
    pub stream: u32,
    pub connection: u32,
}

impl Windows {
    pub const WIDE: Self = Self {
        stream: 1 << 20,
        connection: 2 << 20,
    };
    pub const NARROW: Self = Self {
        stream: 64 << 10,
        connection: 128 << 10,
    };
}
