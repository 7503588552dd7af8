//! HTTP/1, where the gateway reads it: in the clear, and inside TLS to a secret's host.

mod credential;
mod request;

use std::cell::RefCell;
use std::io::{self, Cursor};
use std::net::SocketAddr;
use std::rc::Rc;

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::client::conn::http1::{self as client, SendRequest};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1 as server;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use runtier_audit::{Decision, Event};
use runtier_policy::Name;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinSet;
use tokio_rustls::{TlsAcceptor, TlsConnector};

pub use credential::{Credential, Swaps};
pub use request::host_in;

use crate::Gateway;
use crate::delivery::Failure;
use crate::sockets::Side;

pub const MAX_HEAD: usize = 64 << 10;
pub const MAX_HEADERS: usize = 128;

type Reply = Response<Either<Incoming, Full<Bytes>>>;

trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for T {}

/// One client's connection to one host.
struct Session {
    gateway: Rc<Gateway>,
    host: Name,
    destination: SocketAddr,
    is_tls: bool,
    /// A connection to the server that nothing has been said on.
    early: RefCell<Option<TcpStream>>,
    server: RefCell<Option<SendRequest<Incoming>>>,
    /// They end when the session is dropped.
    tasks: RefCell<JoinSet<()>>,
    upgrade: RefCell<Option<[OnUpgrade; 2]>>,
}

/// `said` has been read from the client already.
pub async fn serve(
    gateway: &Rc<Gateway>,
    (host, destination): (Name, SocketAddr),
    is_tls: bool,
    (client, said): (TcpStream, Vec<u8>),
    early: Option<TcpStream>,
) -> io::Result<()> {
    let (input, output) = client.into_split();
    let client = tokio::io::join(Cursor::new(said).chain(input), output);
    let session = Session {
        gateway: gateway.clone(),
        host,
        destination,
        is_tls,
        early: early.into(),
        server: RefCell::default(),
        tasks: RefCell::default(),
        upgrade: RefCell::default(),
    };
    let config = match &gateway.rules().tls {
        Some(tls) if is_tls => Some(tls.signer.server_for(&session.host)),
        _ => None,
    };
    match config
        .transpose()
        .map_err(|failure| io::Error::other(failure.to_string()))?
    {
        Some(config) => {
            session
                .run(TlsAcceptor::from(config).accept(client).await?)
                .await
        }
        None => session.run(client).await,
    }
}

impl Session {
    async fn run(&self, client: impl Stream) -> io::Result<()> {
        let service = service_fn(|request| self.answer(request));
        let mut settings = server::Builder::new();
        settings
            .auto_date_header(false)
            .preserve_header_case(true)
            .half_close(!self.is_tls);
        settings.max_buf_size(2 * MAX_HEAD).max_headers(MAX_HEADERS);
        let serving = settings.serve_connection(TokioIo::new(client), service);
        serving.with_upgrades().await.map_err(io::Error::other)?;
        if let Some([client, server]) = self.upgrade.take() {
            let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
            tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server))
                .await?;
        }
        Ok(())
    }

    async fn answer(&self, mut request: Request<Incoming>) -> hyper::Result<Reply> {
        if let Err(reason) = request::admit(&mut request, &self.host, self.is_tls) {
            let decision = Decision::Denied(reason);
            let _ = (self.gateway.journal).connection(decision, self.destination, Some(&self.host));
            return Ok(refusal(StatusCode::FORBIDDEN, reason));
        }
        match self
            .forward(request)
            .await
            .map_err(|failure| failure.downcast::<hyper::Error>())
        {
            Ok(reply) => Ok(reply.map(Either::Left)),
            // The server has closed its end, so we close ours. Clients retry that, and not an error page.
            Err(Ok(broken)) => Err(*broken),
            Err(Err(failure)) => Ok(refusal(
                StatusCode::BAD_GATEWAY,
                &format!("{}: {failure}", self.host),
            )),
        }
    }

    /// Bodies stream through untouched.
    async fn forward(&self, mut request: Request<Incoming>) -> Result<Response<Incoming>, Failure> {
        let mut kept = self.server.take();
        if let Some(server) = &mut kept
            && server.ready().await.is_err()
        {
            kept = None;
        }
        let mut server = match kept {
            Some(server) => server,
            None => self.connect().await?,
        };
        let rules = self.gateway.rules();
        let mut swaps = Swaps::default();
        for credential in rules.credentials_for(&self.host).filter(|_| self.is_tls) {
            if credential.put_into(request.headers_mut(), &mut swaps) {
                let used = self.gateway.journal.record(&Event::Secret {
                    env: credential.env.clone(),
                    host: self.host.to_string(),
                    method: request.method().as_str().chars().take(16).collect(),
                });
                used.map_err(|error| format!("write the audit log: {error}"))?;
            }
        }

        let from_client = request.extensions_mut().remove::<OnUpgrade>();
        let mut reply = server.send_request(request).await?;
        self.server.replace(Some(server));
        swaps.undo_in(&mut reply);
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            let from_client = from_client.ok_or("the server switched protocols unasked")?;
            (self.upgrade).replace(Some([from_client, hyper::upgrade::on(&mut reply)]));
        }
        Ok(reply)
    }

    async fn connect(&self) -> Result<SendRequest<Incoming>, Failure> {
        let stream = match self.early.take() {
            Some(stream) => stream,
            None => {
                self.gateway
                    .sockets
                    .tcp(Side::Sandbox, self.destination)
                    .await?
            }
        };
        if !self.is_tls {
            return self.speak_on(stream).await;
        }
        let rules = self.gateway.rules();
        let tls = rules
            .tls
            .as_ref()
            .ok_or("the policy has changed: connect again")?;
        let name = ServerName::try_from(self.host.to_string())?;
        let connecting = TlsConnector::from((*tls.upstream).clone()).connect(name, stream);
        let stream = connecting.await.inspect_err(|_| {
            let decision = Decision::Denied("TLS to the server could not be verified");
            let _ = (self.gateway.journal).connection(decision, self.destination, Some(&self.host));
        })?;
        self.speak_on(stream).await
    }

    async fn speak_on(&self, stream: impl Stream) -> Result<SendRequest<Incoming>, Failure> {
        let mut settings = client::Builder::new();
        settings
            .preserve_header_case(true)
            .max_buf_size(2 * MAX_HEAD)
            .max_headers(MAX_HEADERS);
        let (server, connection) = settings.handshake(TokioIo::new(stream)).await?;
        let mut tasks = self.tasks.borrow_mut();
        while tasks.try_join_next().is_some() {}
        tasks.spawn_local(async { drop(connection.with_upgrades().await) });
        Ok(server)
    }
}

fn refusal(status: StatusCode, reason: &str) -> Reply {
    let mut reply = Response::new(Either::Right(format!("runtier: {reason}\n").into()));
    *reply.status_mut() = status;
    (reply.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
    reply
}
