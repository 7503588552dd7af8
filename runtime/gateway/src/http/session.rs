//! One client's connection to one host.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use http_body_util::{Either, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{HeaderValue, PROXY_AUTHORIZATION, UPGRADE};
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;
use runtier_audit::Event;
use runtier_policy::Name;
use tokio::io::AsyncWriteExt;

use super::duplex::Duplex;
use super::limits::{MAX_HTTP2_HEAD, REPLY_TOO_LARGE, SEND_BUFFER, STREAMS_AT_ONCE};
use super::paced::Paced;
use super::record::{Counted, Record};
use super::refusal::Dialect;
use super::secrets::{self, Mask, Masked, websocket};
use super::servers::Servers;
use super::tasks::Tasks;
use super::upload::{self, Upload};
use super::{MAX_HEAD, MAX_HEADERS, REQUEST_TOO_LARGE, request};
use crate::credential::Swaps;
use crate::delivery::Failure;
use crate::route::Route;
use crate::stream::Stream;
use crate::{forms, proxy};

const TOO_MANY_STREAMS: &str = "too many HTTP/2 requests are under way";

type Forwarded = Either<Incoming, Masked>;
type Reply = Response<Either<Paced<Counted<Forwarded>>, Full<Bytes>>>;

pub struct Session {
    route: Rc<Route>,
    host: Name,
    is_tls: bool,
    client: Stream,
    pub servers: Servers,
    /// Whether the gateway has answered a request itself, and may have left its body unread.
    has_refused: Cell<bool>,
    /// The host's secrets, also in the clear: it may have stored one that it got over TLS.
    mask: Mask,
    upgrade: RefCell<Option<[OnUpgrade; 2]>>,
    /// Whether the server closed without a reset, and before its reply.
    has_hung_up: Cell<bool>,
}

impl Session {
    pub fn new(route: &Rc<Route>, host: Name, is_tls: bool, client: Stream) -> Rc<Self> {
        let session = Self {
            mask: Mask::default(),
            servers: Servers::new(route.clone(), host.clone(), is_tls),
            upgrade: RefCell::default(),
            has_hung_up: Cell::default(),
            has_refused: Cell::default(),
            route: route.clone(),
            host,
            is_tls,
            client,
        };
        session.learn_secrets();
        session.into()
    }

    /// A stream that a secret or a rule has opened must not outlive it. A new value ends nothing.
    pub async fn until_withdrawn(&self) -> io::Result<()> {
        let mut changes = self.route.gateway.rules.subscribe();
        loop {
            let (before, rules) = (self.learn_secrets(), self.route.gateway.rules());
            changes.changed().await.map_err(io::Error::other)?;
            if self.is_tls && !before.is_subset(&self.learn_secrets()) {
                return self.deny("the new policy withdrew its secret");
            }
            if !(self.route.gateway.rules().policy).keeps_requests_of(&rules.policy, &self.host) {
                return self.deny("the new policy has other request rules");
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

    pub async fn run_http2(self: &Rc<Self>, client: impl Duplex) -> io::Result<()> {
        let (tasks, windows) = (Tasks::default(), self.servers.windows());
        let service = service_fn(|request| {
            let session = self.clone();
            async move { session.answer(request).await }
        });
        let mut settings = http2::Builder::new(tasks.spawner());
        settings
            .auto_date_header(false)
            .initial_stream_window_size(windows.stream)
            .initial_connection_window_size(windows.connection)
            .max_concurrent_streams(STREAMS_AT_ONCE)
            .max_header_list_size(MAX_HTTP2_HEAD)
            .max_send_buf_size(SEND_BUFFER);
        (settings
            .serve_connection(TokioIo::new(client), service)
            .await)
            .map_err(io::Error::other)
    }

    pub async fn run(&self, client: impl Duplex) -> io::Result<()> {
        let service = service_fn(|request| self.answer(request));
        let mut settings = http1::Builder::new();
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
        if self.has_refused.get() {
            return discard_rest(self.client.clone()).await;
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

    async fn answer(&self, request: Request<Incoming>) -> hyper::Result<Reply> {
        let record = Record::new(&self.route, &self.host, &request, &self.mask);
        let dialect = Dialect::of(&request);
        let refuse = |status, text: &str| {
            record.status.set(Some(status));
            self.has_refused.set(true);
            Ok(dialect.refusal(status, text).map(Either::Right))
        };
        let outcome = match self.admit(request, &record).await {
            Ok(request) => self.forward(request, &record).await,
            Err(reason) => {
                record.deny(reason);
                Err(reason.into())
            }
        };
        // Also one that the body has brought about on its way.
        match record.refusal() {
            Some(TOO_MANY_STREAMS) => {
                return refuse(StatusCode::SERVICE_UNAVAILABLE, TOO_MANY_STREAMS);
            }
            Some(reason) => return refuse(StatusCode::FORBIDDEN, &self.explain(reason, &record)),
            None => {}
        }
        let failure = match outcome {
            Ok((reply, _tasks)) => {
                record.status.set(Some(reply.status()));
                let sink = matches!(dialect, Dialect::Http1).then(|| self.client.clone());
                let counted = reply.map(|body| Counted {
                    body,
                    record,
                    _tasks,
                });
                return Ok(counted.map(|body| Either::Left(Paced::new(body, sink).0)));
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
        refuse(
            StatusCode::BAD_GATEWAY,
            &format!("{}: {failure}", self.host),
        )
    }

    async fn admit(
        &self,
        mut request: Request<Incoming>,
        record: &Rc<Record>,
    ) -> Result<Request<Upload>, &'static str> {
        let gateway = &self.route.gateway;
        if request.version() == Version::HTTP_2 {
            let permit = gateway.streams.clone().try_acquire_owned();
            record
                .permit
                .set(Some(permit.map_err(|_| TOO_MANY_STREAMS)?));
        }
        let has_secrets = if self.is_tls {
            !self.mask.is_empty()
        } else {
            gateway.rules().proxy_login.is_some()
        };
        request::admit(&mut request, &self.host, has_secrets)
            .inspect_err(|it| drop(self.deny(it)))?;
        upload::judge(gateway, &self.host, request, record).await
    }

    /// So that an agent can tell what to do differently.
    fn explain(&self, reason: &str, record: &Record) -> String {
        let (policy, host) = (&self.route.gateway.rules().title.policy, &self.host);
        let tool = record.tool().map_or(String::new(), |it| format!(" ({it})"));
        let Record { method, path, .. } = record;
        format!("the policy {policy} refuses {method} {host}{path}{tool}: {reason}")
    }

    /// Also gives the tasks of an HTTP/2 connection, which must last as long as the reply.
    async fn forward(
        &self,
        mut request: Request<Upload>,
        record: &Record,
    ) -> Result<(Response<Forwarded>, Option<Rc<Tasks>>), Failure> {
        (record.allow()).map_err(|error| format!("write the audit log: {error}"))?;
        if request.version() == Version::HTTP_2 {
            let mut server = self.servers.http2().await?;
            let swaps = self.put_secrets_into(&mut request)?;
            let reply = match server.sender.try_send_request(request).await {
                Ok(reply) => reply,
                // Only a request finds out that the server has sent GOAWAY. That one has not been sent.
                Err(mut failed) => {
                    let request = failed.take_message().ok_or_else(|| failed.into_error())?;
                    server = self.servers.http2().await?;
                    server.sender.send_request(request).await?
                }
            };
            return Ok((self.masked(reply, &swaps)?, Some(server.tasks)));
        }
        let upgrades = request.headers().contains_key(UPGRADE);
        let mut server = self.servers.http1(upgrades).await?;
        if server.is_proxy {
            self.address_to_proxy(&mut request)?;
        }
        let swaps = self.put_secrets_into(&mut request)?;
        let from_client = request.extensions_mut().remove::<OnUpgrade>();
        // Over TLS, hyper takes a close for the end of the session.
        let watched = (!self.is_tls).then(|| self.client.clone());
        let mut reply = server.send(request, watched).await?;
        if server.is_proxy && reply.status() == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
            return Err(self.bad_reply(proxy::WANTS_CREDENTIALS));
        }
        if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            let from_client = from_client.ok_or("the server switched protocols unasked")?;
            (self.upgrade).replace(Some([from_client, hyper::upgrade::on(&mut reply)]));
            server.leave_closing();
        }
        self.servers.keep(server);
        Ok((self.masked(reply, &swaps)?, None))
    }

    /// The proxy goes by the target, so that has the host and the port that were allowed.
    fn address_to_proxy(&self, request: &mut Request<Upload>) -> Result<(), Failure> {
        let target = request.uri().path_and_query().map_or("/", |it| it.as_str());
        let authority = match self.route.destination.port() {
            80 => self.host.to_string(),
            port => format!("{}:{port}", self.host),
        };
        let uri = Uri::builder().scheme("http").authority(authority);
        let target = if target.starts_with('/') { target } else { "/" };
        *request.uri_mut() = uri.path_and_query(target).build()?;
        request.headers_mut().remove(PROXY_AUTHORIZATION);
        if let Some(login) = &self.route.gateway.rules().proxy_login {
            // A proxy's error page may quote the request.
            forms::of(login).iter().for_each(|form| self.mask.add(form));
            let value = HeaderValue::try_from(format!("Basic {login}"))?;
            request.headers_mut().insert(PROXY_AUTHORIZATION, value);
        }
        Ok(())
    }

    fn masked(
        &self,
        mut reply: Response<Incoming>,
        swaps: &Swaps,
    ) -> Result<Response<Forwarded>, Failure> {
        if self.mask.is_empty() {
            return Ok(reply.map(Either::Left));
        }
        swaps.undo_in(reply.headers_mut());
        let reply = secrets::mask_reply(reply, &self.mask).map_err(|reason| self.bad_reply(reason));
        let reply = reply.inspect_err(|_| drop(self.upgrade.take()))?;
        Ok(reply.map(Either::Right))
    }

    fn put_secrets_into(&self, request: &mut Request<Upload>) -> Result<Swaps, Failure> {
        let (rules, mut swaps) = (self.route.gateway.rules(), Swaps::default());
        if !self.mask.is_empty() {
            secrets::prepare_request(request.headers_mut());
        }
        for credential in rules.credentials_for(&self.host).filter(|_| self.is_tls) {
            let is_in_query = credential.put_into_query(request.uri_mut(), &mut swaps);
            if credential.put_into(request.headers_mut(), &mut swaps) || is_in_query {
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

/// Closing with bytes unread would reset the connection, and the client might miss our answer.
pub async fn discard_rest(mut client: Stream) -> io::Result<()> {
    client.shut();
    let mut nowhere = tokio::io::sink();
    let rest = tokio::io::copy(&mut client, &mut nowhere);
    let _ = tokio::time::timeout(Duration::from_secs(2), rest).await;
    Ok(())
}
