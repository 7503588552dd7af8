//! A session's connection to its server.

use std::io;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::client::conn::http1::{Builder, SendRequest};
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use runtier_policy::Name;
use rustls::pki_types::ServerName;
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::TlsConnector;

use super::duplex::Duplex;
use super::limits::TLS_BUFFER;
use super::paced::Paced;
use super::{MAX_HEAD, MAX_HEADERS};
use crate::delivery::Failure;
use crate::route::Route;
use crate::stream::Stream;

const FLUSHING: Duration = Duration::from_millis(50);

pub struct Upstream {
    stream: Stream,
    sender: SendRequest<Paced<Incoming>>,
    /// They end when this is dropped.
    tasks: JoinSet<()>,
    closer: Option<AbortHandle>,
}

impl Upstream {
    /// Nothing has been said on `stream` yet.
    pub async fn open(
        route: &Route,
        host: &Name,
        stream: Stream,
        is_tls: bool,
    ) -> Result<Self, Failure> {
        if !is_tls {
            return Self::speak_on(stream.clone(), stream).await;
        }
        let config = (route.gateway.rules().tls.as_ref()).map(|tls| (*tls.upstream).clone());
        let connector = TlsConnector::from(config.ok_or("the policy has changed: connect again")?);
        let name = ServerName::try_from(host.to_string())?;
        let mut tls = connector
            .connect(name, stream.clone())
            .await
            .inspect_err(|_| {
                let _: io::Result<()> =
                    route.deny("TLS to the server could not be verified", Some(host));
            })?;
        tls.get_mut().1.set_buffer_limit(Some(TLS_BUFFER));
        Self::speak_on(tls, stream).await
    }

    async fn speak_on(io: impl Duplex, stream: Stream) -> Result<Self, Failure> {
        let mut settings = Builder::new();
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
        request: Request<Incoming>,
        client: Option<Stream>,
    ) -> hyper::Result<Response<Incoming>> {
        let (head, body) = request.into_parts();
        let (body, sent) = Paced::new(body, self.stream.clone());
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
