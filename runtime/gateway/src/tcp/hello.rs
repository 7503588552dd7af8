//! A TLS client's first message.

use runtier_policy::Name;
use rustls::server::Acceptor;

/// Encrypted Client Hello, and the encrypted server name that came before it.
const HIDING_EXTENSIONS: [[u8; 2]; 2] = [[0xfe, 0x0d], [0xff, 0xce]];

pub struct Hello {
    pub name: Option<Name>,
    /// Whether a server could find another name in it. Browsers also send a decoy that looks the same.
    pub may_hide_name: bool,
}

/// `None` until it is whole. One that is malformed has no name.
pub fn parse(said: &[u8]) -> Option<Hello> {
    let (mut acceptor, mut rest) = (Acceptor::default(), said);
    while !rest.is_empty() {
        let accepted = acceptor.read_tls(&mut rest).ok().map(|_| acceptor.accept());
        let name = match accepted {
            Some(Ok(None)) => continue,
            Some(Ok(Some(hello))) => hello.client_hello().server_name().and_then(Name::parse),
            _ => None,
        };
        let may_hide_name = has_hiding_extension(&joined(said)).unwrap_or(true);
        return Some(Hello {
            name,
            may_hide_name,
        });
    }
    None
}

/// The contents of the records.
fn joined(mut records: &[u8]) -> Vec<u8> {
    let mut message = Vec::new();
    while let Some(content) = take(&mut records, 3).and_then(|_| vector(&mut records, 2)) {
        message.extend(content);
    }
    message
}

/// rustls does not show a server these extensions.
fn has_hiding_extension(mut message: &[u8]) -> Option<bool> {
    take(&mut message, 1)?;
    let mut hello = vector(&mut message, 3)?;
    // The version and the random bytes, then the session, the ciphers and the compression methods.
    take(&mut hello, 34)?;
    for width in [1, 2, 1] {
        vector(&mut hello, width)?;
    }
    let mut extensions = vector(&mut hello, 2)?;
    while let Some(kind) = take(&mut extensions, 2) {
        if HIDING_EXTENSIONS.iter().any(|it| it == kind) {
            return Some(true);
        }
        vector(&mut extensions, 2)?;
    }
    Some(false)
}

fn take<'a>(bytes: &mut &'a [u8], length: usize) -> Option<&'a [u8]> {
    bytes.split_off(..length)
}

/// Its length comes first, in `width` bytes.
fn vector<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = (take(bytes, width)?.iter()).fold(0, |sum, byte| sum << 8 | usize::from(*byte));
    take(bytes, length)
}
