//! An HTTPS server that keeps its connections, and answers each request with a few bytes.

use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use anyhow::Result;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// It takes one client at a time, until the program ends.
pub fn serve(address: &str, certificate: &str, key: &str) -> Result<SocketAddr> {
    let chain = vec![CertificateDer::from_pem_file(certificate)?];
    #[expect(
        deprecated,
        reason = "the benchmark needs no post-quantum key exchange"
    )]
    let ring = rustls::crypto::ring::default_provider();
    let config = ServerConfig::builder_with_provider(ring.into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth();
    let config = Arc::new(config.with_single_cert(chain, PrivateKeyDer::from_pem_file(key)?)?);
    let listener = TcpListener::bind((address, 0))?;
    let place = listener.local_addr()?;
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            // A failure shows in the client's count.
            let _ = converse(client, config.clone());
        }
    });
    Ok(place)
}

fn converse(client: TcpStream, config: Arc<ServerConfig>) -> Result<()> {
    client.set_nodelay(true)?;
    let mut client = BufReader::new(StreamOwned::new(ServerConnection::new(config)?, client));
    let mut line = String::new();
    while client.read_line(&mut line)? > 0 {
        if std::mem::take(&mut line) == "\r\n" {
            (client.get_mut()).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n")?;
        }
    }
    Ok(())
}
