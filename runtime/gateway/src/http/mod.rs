//! HTTP, where the gateway reads it: in the clear, and inside TLS to a host with a secret or request rules.

mod duplex;
mod limits;
mod paced;
mod record;
mod refusal;
mod request;
mod secrets;
mod servers;
mod session;
mod tasks;
mod upload;
mod upstream;

use std::io::{self, Cursor};
use std::rc::Rc;
use std::sync::Arc;

use runtier_policy::Name;
use rustls::server::Acceptor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_rustls::LazyConfigAcceptor;

pub use limits::{MAX_HEAD, MAX_HEADERS, MAX_HELD, MAX_STREAMS, MAX_WIDE, REQUEST_TOO_LARGE};
pub use request::host_in;
#[cfg(feature = "rig")]
pub use secrets::{Mask, Masker};

use crate::route::Route;
use crate::stream::Stream;
use duplex::Duplex;
use limits::TLS_BUFFER;
use session::{Session, discard_rest};
use upstream::{HTTP1, HTTP2};

/// What a client has begun with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Http1,
    Http2,
    /// With either inside.
    Tls,
}

/// `said` has been read from the client already.
pub async fn serve(
    route: &Rc<Route>,
    host: Name,
    transport: Transport,
    client: &Stream,
    said: Vec<u8>,
) -> io::Result<()> {
    let io = tokio::io::join(Cursor::new(said).chain(client.clone()), client.clone());
    let session = Session::new(
        route,
        host.clone(),
        transport == Transport::Tls,
        client.clone(),
    );
    let served = async {
        match transport {
            Transport::Http1 => session.run(io).await,
            Transport::Http2 => session.run_http2(io).await,
            Transport::Tls => serve_tls(route, &host, &session, io).await,
        }
    };
    tokio::select! {
        biased;
        withdrawn = session.until_withdrawn() => withdrawn,
        served = served => served,
    }
}

/// Both sides speak the same version, so that nothing is translated.
async fn serve_tls(
    route: &Route,
    host: &Name,
    session: &Rc<Session>,
    io: impl Duplex,
) -> io::Result<()> {
    let config = (route.gateway.rules().tls.as_ref()).map(|tls| tls.signer.server_for(host));
    let config = config.ok_or(io::ErrorKind::PermissionDenied)?;
    let mut config = config.map_err(|failure| io::Error::other(failure.to_string()))?;
    let start = LazyConfigAcceptor::new(Acceptor::default(), io).await?;
    let offers =
        |protocol| (start.client_hello().alpn().into_iter().flatten()).any(|it| it == protocol);
    let is_http2 = offers(HTTP2) && (!offers(HTTP1) || session.servers.prefers_http2().await);
    if is_http2 {
        Arc::make_mut(&mut config).alpn_protocols = vec![HTTP2.into()];
    }
    let mut tls = start.into_stream(config).await?;
    tls.get_mut().1.set_buffer_limit(Some(TLS_BUFFER));
    if is_http2 {
        session.run_http2(tls).await
    } else {
        session.run(tls).await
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
