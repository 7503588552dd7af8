//! What a client's first bytes say about where it wants to go.

use std::io;
use std::time::Duration;

use runtier_policy::Name;
use rustls::server::Acceptor;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::http::{MAX_HEAD, MAX_HEADERS, host_in};

const TLS_HANDSHAKE: u8 = 22;
/// Each is parsed from the start again.
const MAX_PIECES: usize = 256;
const PATIENCE: Duration = Duration::from_secs(300);
/// For bytes that could yet become a request line, but may be all that another protocol has to say.
const HESITATION: Duration = Duration::from_millis(500);

#[derive(Debug, PartialEq, Eq)]
pub enum Greeting {
    Tls(Option<Name>),
    Http(Option<Name>),
    Other,
}

pub enum Progress {
    Known(Greeting),
    Begun,
    Unclear,
}

/// Leaves what it has read in `said`, even if it is cancelled.
pub async fn read(
    client: &mut TcpStream,
    said: &mut Vec<u8>,
    is_web: bool,
) -> io::Result<Greeting> {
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
            _ if said.len() > MAX_HEAD => return Ok(Greeting::Http(None)),
            Progress::Unclear if !is_web => HESITATION,
            Progress::Begun | Progress::Unclear => PATIENCE,
        };
    }
    Ok(Greeting::Http(None))
}

pub fn progress(said: &[u8]) -> Progress {
    match said {
        // Other protocols begin with a length, which may be 22.
        [TLS_HANDSHAKE] => Progress::Unclear,
        [TLS_HANDSHAKE, 3, ..] => tls(said),
        _ => http(said),
    }
}

fn tls(mut said: &[u8]) -> Progress {
    let mut acceptor = Acceptor::default();
    while !said.is_empty() {
        if acceptor.read_tls(&mut said).is_err() {
            return Progress::Known(Greeting::Tls(None));
        }
        let name = match acceptor.accept() {
            Ok(None) => continue,
            Ok(Some(hello)) => hello.client_hello().server_name().and_then(Name::parse),
            Err(_) => None,
        };
        return Progress::Known(Greeting::Tls(name));
    }
    Progress::Begun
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
        (Ok(_), false) => Progress::Unclear,
        (Err(_), true) => Progress::Known(Greeting::Http(None)),
        (Err(_), false) => Progress::Known(Greeting::Other),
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
        let config = ClientConfig::builder_with_provider(crate::cryptography())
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
        ] {
            assert_eq!(known(said.as_bytes()), Some(Greeting::Http(None)), "{said}");
        }
        for said in [
            &b"SSH-2.0-OpenSSH_9.2\r\n"[..],
            b"\0\0\0\x08\x04\xd2\x16/",
            b"\x16\0\0\0",
        ] {
            assert_eq!(known(said), Some(Greeting::Other));
        }
    }
}
