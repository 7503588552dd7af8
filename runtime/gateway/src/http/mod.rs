//! HTTP/1, where the gateway reads it: in the clear, and inside TLS to a secret's host.

mod paced;
mod request;
mod secrets;
mod session;
mod upstream;

use std::io::{self, Cursor};
use std::time::Duration;

use runtier_policy::Name;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsAcceptor;

pub use request::host_in;
pub use secrets::Credential;
#[cfg(feature = "rig")]
pub use secrets::{Mask, Masker, Swaps};

use crate::route::Route;
use crate::stream::Stream;
use session::Session;

pub const MAX_HEAD: usize = 128 << 10;
pub const MAX_HEADERS: usize = 1000;
pub const REQUEST_TOO_LARGE: &str = "the request has more than 1,000 headers or 128 KiB of them";
const REPLY_TOO_LARGE: &str = "the reply has more than 1,000 headers or 128 KiB of them";
/// What rustls may hold for a peer that has stalled.
const TLS_BUFFER: usize = 32 << 10;

trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Duplex for T {}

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

/// Closing with bytes unread would reset the connection, and the client might miss our answer.
async fn discard_rest(mut client: Stream) -> io::Result<()> {
    client.shut();
    let mut nowhere = tokio::io::sink();
    let rest = tokio::io::copy(&mut client, &mut nowhere);
    let _ = tokio::time::timeout(Duration::from_secs(2), rest).await;
    Ok(())
}
