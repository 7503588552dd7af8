//! What a client's first bytes say about where it wants to go.

use std::io;
use std::time::Duration;

use runtier_policy::Name;
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use super::hello::{self, Hello};
use crate::http::{MAX_HEAD, MAX_HEADERS, host_in};
use crate::stream::Stream;

const TLS_ALERT: u8 = 21;
const TLS_HANDSHAKE: u8 = 22;
/// Each is parsed from the start again.
pub const MAX_PIECES: usize = 256;
const PATIENCE: Duration = Duration::from_secs(300);
/// For bytes that could yet become a request line, but may be all that another protocol has to say.
const HESITATION: Duration = Duration::from_millis(500);

#[derive(Debug, PartialEq, Eq)]
pub enum Greeting {
    Tls(Option<Name>),
    /// TLS with this name on the outside.
    EncryptedHello(Name),
    Http(Option<Name>),
    /// HTTP, past the limits on a head.
    Oversized,
    Other,
}

impl Greeting {
    pub fn name(&self) -> Option<&Name> {
        match self {
            Self::Tls(name) | Self::Http(name) => name.as_ref(),
            Self::EncryptedHello(name) => Some(name),
            Self::Oversized | Self::Other => None,
        }
    }
}

pub enum Progress {
    Known(Greeting),
    /// It is TLS or HTTP, and its name is still to come.
    Begun,
    Unclear,
}

/// Leaves what it has read in `said`, even if it is cancelled.
pub async fn read(mut client: Stream, said: &mut Vec<u8>, is_web: bool) -> io::Result<Greeting> {
    let mut patience = PATIENCE;
    for _ in 0..MAX_PIECES {
        said.reserve(4096);
        match timeout(patience, client.read_buf(said)).await {
            Err(_) if patience == HESITATION => return Ok(Greeting::Other),
            other => match other?? {
                0 if patience == HESITATION || said.is_empty() => return Ok(Greeting::Other),
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                _ => {}
            },
        }
        patience = match progress(said) {
            Progress::Known(greeting) => return Ok(greeting),
            Progress::Unclear if !is_web => HESITATION,
            Progress::Begun | Progress::Unclear => PATIENCE,
        };
    }
    Ok(Greeting::Http(None))
}

/// Whatever some server would take for TLS or HTTP counts as that, however malformed it is.
pub fn progress(said: &[u8]) -> Progress {
    let progress = match said {
        [20..=23, 3, ..] => tls(said),
        // A record of a version that does not exist, with a hello or a warning in it.
        [TLS_HANDSHAKE | TLS_ALERT, 0..16, _, high, low, 1, ..] if [high, low] != [&0, &0] => {
            Progress::Known(Greeting::Tls(None))
        }
        // A hello in the form of SSL 2, which has no room for a name.
        [0x80..=0xff, _, 1, 3, ..] => Progress::Known(Greeting::Tls(None)),
        // Other protocols begin with a length, which may look the same.
        [20..=23] | [0x80..=0xff] | [0x80..=0xff, _] | [0x80..=0xff, _, 1] => Progress::Unclear,
        [TLS_HANDSHAKE | TLS_ALERT, 0..16, ..] if said.len() < 6 => Progress::Unclear,
        _ => http(said),
    };
    match progress {
        Progress::Begun | Progress::Unclear if said.len() > MAX_HEAD => {
            Progress::Known(Greeting::Oversized)
        }
        _ => progress,
    }
}

fn tls(said: &[u8]) -> Progress {
    match hello::parse(said) {
        None => Progress::Begun,
        Some(Hello {
            name: Some(name),
            may_hide_name: true,
        }) => Progress::Known(Greeting::EncryptedHello(name)),
        Some(Hello { name, .. }) => Progress::Known(Greeting::Tls(name)),
    }
}

fn http(said: &[u8]) -> Progress {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    match (request.parse(said), request.version.is_some()) {
        (Ok(httparse::Status::Complete(_)), _) => {
            let hosts = request
                .headers
                .iter()
                .filter(|it| it.name.eq_ignore_ascii_case("host"));
            Progress::Known(Greeting::Http(host_in(hosts.map(|it| it.value))))
        }
        (Ok(_), true) => Progress::Begun,
        (Err(httparse::Error::TooManyHeaders), _) => Progress::Known(Greeting::Oversized),
        (Err(_), true) => Progress::Known(Greeting::Http(None)),
        (_, false) => lenient_http(said),
    }
}

/// For a first line that is no proper request line, or not yet.
fn lenient_http(said: &[u8]) -> Progress {
    let text = said.trim_ascii_start().to_ascii_uppercase();
    let line = text.split(|byte| *byte == b'\n').next().unwrap_or_default();
    let mut words = line
        .split(u8::is_ascii_whitespace)
        .filter(|it| !it.is_empty());
    let is_token = |byte: &u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(byte);
    if !words.next().unwrap_or_default().iter().all(is_token) {
        Progress::Known(Greeting::Other)
    } else if line.len() == text.len() {
        Progress::Unclear
    } else if words.any(|it| it.starts_with(b"HTTP/1") || it.starts_with(b"HTTP/0"))
        || (line.starts_with(b"GET ") && line[4..].trim_ascii_start().starts_with(b"HTTP://"))
    {
        Progress::Known(Greeting::Http(None))
    } else {
        Progress::Known(Greeting::Other)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::{ClientConfig, ClientConnection, RootCertStore};

    use super::*;

    fn known(said: &[u8]) -> Option<Greeting> {
        match progress(said) {
            Progress::Known(greeting) => Some(greeting),
            _ => None,
        }
    }

    #[test]
    fn nothing_is_concluded_from_a_part_of_a_greeting() {
        let config = ClientConfig::builder_with_provider(crate::crypto::cryptography())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_root_certificates(RootCertStore::empty());
        let (config, name) = (
            Arc::new(config.with_no_client_auth()),
            "API.test".try_into(),
        );
        let (mut client, mut hello) = (
            ClientConnection::new(config, name.unwrap()).unwrap(),
            Vec::new(),
        );
        client.write_tls(&mut hello).unwrap();
        let request = b"GET / HTTP/1.1\r\nhost: API.test.:80\r\n\r\n".to_vec();
        let name = Name::parse("api.test");
        for (said, greeting) in [
            (hello, Greeting::Tls(name.clone())),
            (request, Greeting::Http(name)),
        ] {
            assert!((1..said.len()).all(|length| known(&said[..length]).is_none()));
            assert_eq!(known(&said), Some(greeting));
        }
    }

    #[test]
    fn a_doubtful_host_is_none_and_other_protocols_are_told_apart() {
        for said in [
            "GET / HTTP/1.1\r\nHost: a.test\r\nHost: b.test\r\n\r\n",
            "GET / HTTP/1.1\r\nHost: a.test@b.test\r\n\r\n",
            "GET / HTTP/1.1\r\nHost : a.test\r\n\r\n",
            "GET / HTTP/1.0\r\n\r\n",
            "GET  /  HTTP/1.1\r\nHost: b.test\r\n\r\n",
            "\r\n GET\t/ http/1.2\r\n",
            "GET http://b.test/\r\n",
        ] {
            assert_eq!(known(said.as_bytes()), Some(Greeting::Http(None)), "{said}");
        }
        for said in [
            &b"SSH-2.0-OpenSSH_9.2\r\n"[..],
            b"\0\0\0\x08\x04\xd2\x16/",
            b"\x16\0\0\0\0\x01",
            b"GET key\r\n",
        ] {
            assert_eq!(known(said), Some(Greeting::Other));
        }
    }
}
