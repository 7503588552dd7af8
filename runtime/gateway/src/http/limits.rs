//! How much of a request or a reply is held at once.

pub const MAX_HEAD: usize = 128 << 10;

pub const MAX_HEADERS: usize = 1000;

pub const REQUEST_TOO_LARGE: &str = "the request has more than 1,000 headers or 128 KiB of them";

pub const REPLY_TOO_LARGE: &str = "the reply has more than 1,000 headers or 128 KiB of them";

/// What rustls may hold for a peer that has stalled.
pub const TLS_BUFFER: usize = 32 << 10;
