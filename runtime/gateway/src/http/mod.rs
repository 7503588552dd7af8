//! HTTP/1, where the gateway reads it: in the clear, and inside TLS to a secret's host.

mod duplex;
mod limits;
mod paced;
mod request;
mod secrets;
mod session;
mod upstream;

use std::io::{self, Cursor};

use runtier_policy::Name;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

pub use limits::{MAX_HEAD, MAX_HEADERS, REQUEST_TOO_LARGE};
pub use request::host_in;
#[cfg(feature = "rig")]
pub use secrets::{Mask, Masker};

use crate::route::Route;
use crate::stream::Stream;
use limits::TLS_BUFFER;
use session::{Session, discard_rest};

/// `said` has been read from the client already.
pub async fn serve(
    route: &Route,
    host: Name,
    is_tls: bool,
    client: &Stream,
    said: Vec<u8>,
) -> io::Result<()> {
    let io = tokio::io::join(Cursor::new(said).chain(client.clone()), client.clone());
    let config = match &route.gateway.rules().tls {
        Some(tls) if is_tls => Some(tls.signer.server_for(&host)),
        _ => None,
    };
    let session = Session::new(route, host, is_tls, client.clone());
    let served = async {
        let Some(config) = config else {
            return session.run(io).await;
        };
        let config = config.map_err(|failure| io::Error::other(failure.to_string()))?;
        let mut tls = TlsAcceptor::from(config).accept(io).await?;
        tls.get_mut().1.set_buffer_limit(Some(TLS_BUFFER));
        session.run(tls).await
    };
    tokio::select! {
        biased;
        withdrawn = session.until_secret_is_withdrawn() => withdrawn,
        served = served => served,
    }
}

/// Answers a first request whose head is too large.
pub async fn turn_away(mut client: Stream) -> io::Result<()> {
    let status = "431 Request Header Fields Too Large";
    let reply =
        format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\nruntier: {REQUEST_TOO_LARGE}\n");
    client.write_all(reply.as_bytes()).await?;
    discard_rest(client).await
}
