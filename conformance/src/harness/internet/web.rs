//! HTTP on ports 80, 443, 8080 and 8443. On 5432 a server speaks first and then echoes, and on
//! 9000 one never stops.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::Journal;
use crate::harness::wait_until;

/// `forged.example.test` is not among them.
const CERTIFIED: [&str; 5] = [
    "api.example.test",
    "other.example.test",
    "denied.example.test",
    "*.packages.example.test",
    super::SERVER,
];

/// In the caller's namespace. Returns the authority's certificate.
pub fn serve(requests: &Journal) -> String {
    let mut parameters = CertificateParams::default();
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters
        .distinguished_name
        .push(DnType::CommonName, "the test's authority");
    let authority = CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let parameters = CertificateParams::new(CERTIFIED.map(String::from)).unwrap();
    let chain = vec![parameters.signed_by(&key, &authority).unwrap().into()];
    let key = PrivatePkcs8KeyDer::from(key.serialize_der()).into();
    #[expect(deprecated, reason = "the test needs no post-quantum key exchange")]
    let ring = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(ring.into())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = Arc::new(config.with_single_cert(chain, key).unwrap());

    for (in_clear, in_tls) in [(80, 443), (8080, 8443)] {
        let (plain, secure, config) = (requests.clone(), requests.clone(), config.clone());
        listen(in_clear, move |client| converse(client, &plain));
        listen(in_tls, move |client| {
            let mut client =
                StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), client);
            converse(&mut client, &secure)?;
            client.conn.send_close_notify();
            client.flush()
        });
    }
    listen(9000, |mut client| {
        io::copy(&mut io::repeat(1), &mut client).map(drop)
    });
    listen(5432, |mut client| {
        client.write_all(b"banner\n")?;
        io::copy(&mut &client, &mut &client).map(drop)
    });
    pem(authority.der())
}

pub fn pem(certificate: &[u8]) -> String {
    let body = BASE64_STANDARD.encode(certificate);
    let body: Vec<_> = body
        .as_bytes()
        .chunks(64)
        .map(String::from_utf8_lossy)
        .collect();
    format!(
        "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
        body.join("\n")
    )
}

fn listen(port: u16, attend: impl Fn(TcpStream) -> io::Result<()> + Clone + Send + 'static) {
    let listener = TcpListener::bind(("::", port)).unwrap();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let attend = attend.clone();
            thread::spawn(move || attend(client));
        }
    });
}

fn converse(client: impl Read + Write, requests: &Journal) -> io::Result<()> {
    let mut client = BufReader::new(client);
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if client.read_line(&mut head)? == 0 {
                return Ok(());
            }
        }
        let header = |name: &str| {
            let mut fields = head.lines().filter_map(|line| line.split_once(": "));
            fields
                .find(|field| field.0.eq_ignore_ascii_case(name))
                .map_or("", |field| field.1)
        };
        let mut body = vec![0; header("content-length").parse().unwrap_or(0)];
        client.read_exact(&mut body)?;
        requests.note(format!("{head}{}", String::from_utf8_lossy(&body)));

        let whole = |fields: &str, body: &str| {
            format!(
                "HTTP/1.1 200 OK\r\n{fields}Content-Length: {}\r\n\r\n{body}",
                body.len()
            )
        };
        let path = head.split([' ', '?']).nth(1).unwrap_or_default();
        let reply = match path {
            "/mirror" => whole(&format!("X-Seen: {}\r\n", header("authorization")), ""),
            "/repo/info/refs" => whole("", &format!("{}\trefs/heads/main\n", "1".repeat(40))),
            "/repo/HEAD" => whole("", "ref: refs/heads/main\n"),
            "/agent" => whole("", header("user-agent")),
            "/headers" => {
                let count = head.split([' ', '?']).nth(2).unwrap().parse().unwrap();
                whole(&"X-Many: 1\r\n".repeat(count), "")
            }
            "/silent" => {
                let _ = client.read(&mut [0]);
                requests.note("the client has closed".into());
                return Ok(());
            }
            "/deaf" => loop {
                thread::park();
            },
            "/endless" => {
                client.get_mut().write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
                return io::copy(&mut io::repeat(1), client.get_mut()).map(drop);
            }
            _ if path.starts_with("/echo/") => {
                super::echo::reply(
                    &path[6..],
                    header("authorization"),
                    client.get_mut(),
                    requests,
                )?;
                String::new()
            }
            "/hang-up" => return Ok(()),
            "/large" => whole("", &"0123456789abcdef".repeat(1 << 18)),
            "/stream" => {
                let start = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n6\r\nfirst\n\r\n";
                client.get_mut().write_all(start.as_bytes())?;
                wait_until("the client has the first part", || requests.has("/go-on"));
                "5\r\nlast\n\r\n0\r\n\r\n".into()
            }
            "/socket" => {
                let start =
                    "HTTP/1.1 101 Switching\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n";
                client.get_mut().write_all(start.as_bytes())?;
                let mut line = Vec::new();
                client.read_until(b'\n', &mut line)?;
                return client.get_mut().write_all(&line);
            }
            _ => whole("", &format!("hello from {}\n", header("host"))),
        };
        client.get_mut().write_all(reply.as_bytes())?;
        if header("connection").eq_ignore_ascii_case("close") {
            return Ok(());
        }
    }
}
