//! One client's connection to one host.

use std::time::Duration;

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use runtier_audit::Event;
use runtier_policy::Name;
use tokio::io::AsyncWriteExt;

use super::duplex::Duplex;
use super::limits::REPLY_TOO_LARGE;
use super::paced::Paced;
use super::secrets::{self, Mask, Masked, websocket};
use super::upstream::Upstream;
use super::{MAX_HEAD, MAX_HEADERS, REQUEST_TOO_LARGE, request};
use crate::credential::Swaps;
use crate::delivery::Failure;
use crate::route::Route;
use crate::stream::Stream;

type Forwarded = Either<Incoming, Masked>;
type Reply = Response<Either<Paced<Forwarded>, Full<Bytes>>>;

pub struct Session<'a> {
    route: &'a Route,
    host: Name,
    is_tls: bool,
    client: Stream,
    /// A connection to the server that nothing has been said on.
    early: RefCell<Option<Stream>>,
    server: RefCell<Option<Upstream>>,
    /// The host's secrets, also in the clear: it may have stored one that it got over TLS.
    mask: Mask,
    upgrade: RefCell<Option<[OnUpgrade; 2]>>,
    /// Whether the server closed without a reset, and before its reply.
    has_hung_up: Cell<bool>,
}

impl<'a> Session<'a> {
    pub fn new(route: &'a Route, host: Name, is_tls: bool, client: Stream) -> Self {
        let session = Self {
            mask: Mask::default(),
            early: route.server().into(),
            server: RefCell::default(),
            upgrade: RefCell::default(),
            has_hung_up: Cell::default(),
            route,
            host,
            is_tls,
            client,
        };
        session.learn_secrets();
        session
    }

    /// A stream that a secret has opened must not outlive it. A new value for it ends nothing.
    pub async fn until_secret_is_withdrawn(&self) -> io::Result<()> {
        let mut changes = self.route.gateway.rules.subscribe();
        loop {
            let before = self.learn_secrets();
            changes.changed().await.map_err(io::Error::other)?;
            if self.is_tls && !before.is_subset(&self.learn_secrets()) {
                return self.deny("the new policy withdrew its secret");
            }
        }
    }

    /// Adds the host's to the mask, and gives their variables.
    fn learn_secrets(&self) -> BTreeSet<String> {
        let (rules, mut variables) = (self.route.gateway.rules(), BTreeSet::new());
        for credential in rules.credentials_for(&self.host) {
            credential.forms.iter().for_each(|form| self.mask.add(form));
            variables.insert(credential.secret.env.clone());
        }
        variables
    }

    pub async fn run(&self, client: impl Duplex) -> io::Result<()> {
        let service = service_fn(|request| self.answer(request));
        let mut settings = Builder::new();
        settings
            .auto_date_header(false)
            .preserve_header_case(true)
            .half_close(!self.is_tls);
        settings.max_buf_size(MAX_HEAD).max_headers(MAX_HEADERS);
        let serving = settings.serve_connection(TokioIo::new(client), service);
        match serving.with_upgrades().await {
            // hyper has answered with 431.
            Err(error) if error.is_parse_too_large() => {
                let _ = self.deny(REQUEST_TOO_LARGE);
                return discard_rest(self.client.clone()).await;
            }
            Err(_) if self.has_hung_up.get() => return Ok(()),
            served => served.map_err(io::Error::other)?,
        }
        let Some([client, server]) = self.upgrade.take() else {
            return Ok(());
        };
        let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
        let (mut client, mut server) = (TokioIo::new(client), TokioIo::new(server));
        if self.mask.is_empty() {
            return (tokio::io::copy_bidirectional(&mut client, &mut server).await).map(drop);
        }
        let (mut from_client, to_client) = tokio::io::split(client);
        let (from_server, mut to_server) = tokio::io::split(server);
        let upward = async {
            tokio::io::copy(&mut from_client, &mut to_server).await?;
            to_server.shutdown().await
        };
        tokio::try_join!(upward, websocket::pass(from_server, to_client, &self.mask)).map(drop)
    }

    async fn answer(&self, mut request: Request<Incoming>) -> hyper::Result<Reply> {
        if let Err(reason) = request::admit(&mut request, &self.host, self.is_tls) {
            let _ = self.deny(reason);
            return Ok(refusal(StatusCode::FORBIDDEN, reason));
        }
        let failure = match self.forward(request).await {
            Ok(reply) => {
                return Ok(reply.map(|body| Either::Left(Paced::new(body, self.client.clone()).0)));
            }
            Err(failure) => failure.downcast::<hyper::Error>(),
        };
        let failure = match failure {
            Ok(error) if error.is_parse_too_large() => self.bad_reply(REPLY_TOO_LARGE),
            Ok(error) if error.is_parse() => self.bad_reply("the reply is not valid HTTP/1"),
            // The server has closed its end, so we close ours. Clients retry that, and not an error page.
            Ok(broken) => {
                self.has_hung_up
                    .set(broken.is_incomplete_message() || broken.is_canceled());
                return Err(*broken);
            }
            Err(failure) => failure,
        };
        let reason = format!("{}: {failure}", self.host);
        Ok(refusal(StatusCode::BAD_GATEWAY, &reason))
    }

    async fn forward(
        &self,
        mut request: Request<Incoming>,
    ) -> Result<Response<Forwarded>, Failure> {
        let mut server = self.server().await?;
        let swaps = self.put_secrets_into(&mut request)?;
        let from_client = request.extensions_mut().remove::<OnUpgrade>();
        // Over TLS, hyper takes a close for the end of the session.
        let watched = (!self.is_tls).then(|| self.client.clone());
        let mut reply = server.send(request, watched).await?;
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            let from_client = from_client.ok_or("the server switched protocols unasked")?;
            (self.upgrade).replace(Some([from_client, hyper::upgrade::on(&mut reply)]));
            server.leave_closing();
        }
        self.server.replace(Some(server));
        if self.mask.is_empty() {
            return Ok(reply.map(Either::Left));
        }
        swaps.undo_in(reply.headers_mut());
        let reply = secrets::mask_reply(reply, &self.mask).map_err(|reason| self.bad_reply(reason));
        let reply = reply.inspect_err(|_| drop(self.upgrade.take()))?;
        Ok(reply.map(Either::Right))
    }

    async fn server(&self) -> Result<Upstream, Failure> {
        if let Some(mut kept) = self.server.take()
            && kept.is_usable().await
        {
            return Ok(kept);
        }
        let stream = match self.early.take() {
            Some(stream) => stream,
            None => self.route.connect(Some(&self.host)).await?,
        };
        Upstream::open(self.route, &self.host, stream, self.is_tls).await
    }

    fn put_secrets_into(&self, request: &mut Request<Incoming>) -> Result<Swaps, Failure> {
        let (rules, mut swaps) = (self.route.gateway.rules(), Swaps::default());
        if !self.mask.is_empty() {
            secrets::prepare_request(request.headers_mut());
        }
        for credential in rules.credentials_for(&self.host).filter(|_| self.is_tls) {
            if credential.put_into(request.headers_mut(), &mut swaps) {
                let used = self.route.gateway.journal.record(&Event::Secret {
                    env: credential.secret.env.clone(),
                    host: self.host.to_string(),
                    method: request.method().as_str().chars().take(16).collect(),
                });
                used.map_err(|error| format!("write the audit log: {error}"))?;
            }
        }
        Ok(swaps)
    }

    fn deny(&self, reason: &'static str) -> io::Result<()> {
        self.route.deny(reason, Some(&self.host))
    }

    fn bad_reply(&self, reason: &'static str) -> Failure {
        let _ = self.deny(reason);
        reason.into()
    }
}

fn refusal(status: StatusCode, reason: &str) -> Reply {
    let mut reply = Response::new(Either::Right(format!("runtier: {reason}\n").into()));
    *reply.status_mut() = status;
    (reply.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
    reply
}

/// Closing with bytes unread would reset the connection, and the client might miss our answer.
pub async fn discard_rest(mut client: Stream) -> io::Result<()> {
    client.shut();
    let mut nowhere = tokio::io::sink();
    let rest = tokio::io::copy(&mut client, &mut nowhere);
    let _ = tokio::time::timeout(Duration::from_secs(2), rest).await;
    Ok(())
}
