//! A session's connection to its server.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::{http1, http2};
use hyper::rt::Executor;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use runtier_policy::Name;
use rustls::pki_types::ServerName;
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use super::duplex::Duplex;
use super::limits::{MAX_HTTP2_HEAD, SEND_BUFFER, TLS_BUFFER, Windows};
use super::paced::Paced;
use super::tasks::Tasks;
use super::upload::Upload;
use super::{MAX_HEAD, MAX_HEADERS};
use crate::delivery::Failure;
use crate::route::Route;
use crate::stream::Stream;

const FLUSHING: Duration = Duration::from_millis(50);

pub const HTTP1: &[u8] = b"http/1.1";
pub const HTTP2: &[u8] = b"h2";

/// Verifies the server, and offers it `protocols`. Nothing has been said on `stream` yet.
pub async fn secure(
    route: &Route,
    host: &Name,
    stream: Stream,
    protocols: &[&[u8]],
) -> Result<TlsStream<Stream>, Failure> {
    let config = (route.gateway.rules().tls.as_ref()).map(|tls| (*tls.upstream).clone());
    let mut config = Arc::unwrap_or_clone(config.ok_or("the policy has changed: connect again")?);
    config.alpn_protocols = protocols.iter().map(|it| it.to_vec()).collect();
    let name = ServerName::try_from(host.to_string())?;
    let connecting = TlsConnector::from(Arc::new(config)).connect(name, stream);
    let mut tls = connecting.await.inspect_err(|_| {
        let _: io::Result<()> = route.deny("TLS to the server could not be verified", Some(host));
    })?;
    tls.get_mut().1.set_buffer_limit(Some(TLS_BUFFER));
    Ok(tls)
}

/// HTTP/2. Clones are the same connection, which ends with the last of them.
#[derive(Clone)]
pub struct Multiplexed {
    pub sender: http2::SendRequest<Upload>,
    pub tasks: Rc<Tasks>,
}

impl Multiplexed {
    pub async fn speak_on(io: impl Duplex, windows: Windows) -> Result<Self, Failure> {
        let tasks = Tasks::default();
        let mut settings = http2::Builder::new(tasks.spawner());
        settings
            .initial_stream_window_size(windows.stream)
            .initial_connection_window_size(windows.connection)
            .max_header_list_size(MAX_HTTP2_HEAD)
            .max_send_buf_size(SEND_BUFFER);
        let (sender, connection) = settings.handshake(TokioIo::new(io)).await?;
        tasks.spawner().execute(connection);
        Ok(Self {
            sender,
            tasks: tasks.into(),
        })
    }
}

/// HTTP/1.
pub struct Upstream {
    stream: Stream,
    sender: http1::SendRequest<Paced<Upload>>,
    /// They end when this is dropped.
    tasks: JoinSet<()>,
    closer: Option<AbortHandle>,
    /// Whether the other end is the proxy, which is to read each request.
    pub is_proxy: bool,
}

impl Upstream {
    /// `io` is `stream`, or TLS on it.
    pub async fn speak_on(io: impl Duplex, stream: Stream) -> Result<Self, Failure> {
        let mut settings = http1::Builder::new();
        settings
            .preserve_header_case(true)
            .max_buf_size(MAX_HEAD)
            .max_headers(MAX_HEADERS)
            // As clients do. What we pass on is well formed.
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true);
        let (sender, connection) = settings.handshake(TokioIo::new(io)).await?;
        let mut tasks = JoinSet::new();
        tasks.spawn_local(async { drop(connection.with_upgrades().await) });
        Ok(Self {
            stream,
            sender,
            tasks,
            closer: None,
            is_proxy: false,
        })
    }

    /// Whether it can take another request.
    pub async fn is_usable(&mut self) -> bool {
        self.closer.take().inspect(AbortHandle::abort);
        !self.stream.is_shut() && self.sender.ready().await.is_ok()
    }

    /// If `client` closes, the server sees that too, once it has the whole request.
    pub async fn send(
        &mut self,
        request: Request<Upload>,
        client: Option<Stream>,
    ) -> hyper::Result<Response<Incoming>> {
        let (head, body) = request.into_parts();
        let (body, sent) = Paced::new(body, Some(self.stream.clone()));
        while self.tasks.try_join_next().is_some() {}
        let server = self.stream.clone();
        self.closer = client.map(|client| {
            self.tasks.spawn_local(async move {
                let _ = sent.await;
                client.peer_has_closed().await;
                // A server may drop its answer at a close, so one that is quick gets it out first.
                tokio::time::sleep(FLUSHING).await;
                while server.is_blocked() {
                    tokio::time::sleep(FLUSHING).await;
                }
                server.shut();
            })
        });
        self.sender
            .send_request(Request::from_parts(head, body))
            .await
    }

    /// After a switch of protocols, a close travels with the bytes.
    pub fn leave_closing(&mut self) {
        self.closer.take().inspect(AbortHandle::abort);
    }
}
