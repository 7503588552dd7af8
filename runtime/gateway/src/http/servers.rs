//! Getting a session its connection to the server, and another when that one has closed.

use std::cell::RefCell;
use std::rc::Rc;

use runtier_policy::Name;
use tokio::sync::{Mutex, OwnedSemaphorePermit};

use super::limits::Windows;
use super::upstream::{HTTP1, HTTP2, Multiplexed, Upstream, secure};
use crate::delivery::Failure;
use crate::route::Route;
use crate::stream::Stream;

pub struct Servers {
    route: Rc<Route>,
    host: Name,
    is_tls: bool,
    /// A connection that nothing has been said on.
    early: RefCell<Option<Stream>>,
    /// Why there was none before the first request, for that request's answer.
    failure: RefCell<Option<Failure>>,
    http1: RefCell<Option<Upstream>>,
    http2: Mutex<Option<Multiplexed>>,
    wide: RefCell<Option<OwnedSemaphorePermit>>,
}

impl Servers {
    pub fn new(route: Rc<Route>, host: Name, is_tls: bool) -> Self {
        Self {
            early: route.server().into(),
            failure: RefCell::default(),
            http1: RefCell::default(),
            http2: Mutex::default(),
            wide: RefCell::default(),
            route,
            host,
            is_tls,
        }
    }

    pub fn windows(&self) -> Windows {
        if self.widen() {
            Windows::WIDE
        } else {
            Windows::NARROW
        }
    }

    /// Whether it has one of the places for wide windows, or can take one now.
    fn widen(&self) -> bool {
        let (mut wide, places) = (self.wide.borrow_mut(), &self.route.gateway.wide_windows);
        *wide = wide
            .take()
            .or_else(|| places.clone().try_acquire_owned().ok());
        wide.is_some()
    }

    /// Asks the server, for a client that can speak either version. With narrow windows, HTTP/1 is faster.
    pub async fn prefers_http2(&self) -> bool {
        if !self.widen() {
            return false;
        }
        let chosen = async {
            let stream = self.stream().await?;
            let tls = secure(&self.route, &self.host, stream.clone(), &[HTTP2, HTTP1]).await?;
            let is_http2 = tls.get_ref().1.alpn_protocol() == Some(HTTP2);
            if is_http2 {
                *self.http2.lock().await = Some(Multiplexed::speak_on(tls, self.windows()).await?);
            } else {
                self.keep(Upstream::speak_on(tls, stream).await?);
            }
            Ok(is_http2)
        };
        let is_http2 = chosen.await.unwrap_or_else(|failure| {
            self.failure.replace(Some(failure));
            false
        });
        if !is_http2 {
            self.wide.take();
        }
        is_http2
    }

    /// It is the caller's alone until [`Self::keep`].
    pub async fn http1(&self, upgrades: bool) -> Result<Upstream, Failure> {
        self.failure.take().map_or(Ok(()), Err)?;
        // After one request, some proxies pass the rest on unread, and the credentials with it.
        if let Some(mut kept) = self.http1.take().filter(|it| !it.is_proxy)
            && kept.is_usable().await
        {
            return Ok(kept);
        }
        // Proxies commonly allow tunnels only to port 443. An upgrade needs one all the same: if
        // the proxy did not follow it, the workload would be talking to the proxy.
        if !self.is_tls && !upgrades && self.route.is_proxied(Some(&self.host)) {
            let stream = self.route.connect_to_proxy(Some(&self.host)).await?;
            let mut proxy = Upstream::speak_on(stream.clone(), stream).await?;
            proxy.is_proxy = true;
            return Ok(proxy);
        }
        let stream = self.stream().await?;
        if !self.is_tls {
            return Upstream::speak_on(stream.clone(), stream).await;
        }
        let tls = secure(&self.route, &self.host, stream.clone(), &[HTTP1]).await?;
        Upstream::speak_on(tls, stream).await
    }

    pub fn keep(&self, server: Upstream) {
        self.http1.replace(Some(server));
    }

    pub async fn http2(&self) -> Result<Multiplexed, Failure> {
        let mut kept = self.http2.lock().await;
        if let Some(server) = kept.as_ref().filter(|it| !it.sender.is_closed()) {
            return Ok(server.clone());
        }
        let stream = self.stream().await?;
        let server = if self.is_tls {
            let tls = secure(&self.route, &self.host, stream, &[HTTP2]).await?;
            if tls.get_ref().1.alpn_protocol() != Some(HTTP2) {
                return Err("the server does not speak HTTP/2".into());
            }
            Multiplexed::speak_on(tls, self.windows()).await?
        } else {
            Multiplexed::speak_on(stream, self.windows()).await?
        };
        Ok(kept.insert(server).clone())
    }

    async fn stream(&self) -> Result<Stream, Failure> {
        match self.early.take() {
            Some(stream) => Ok(stream),
            None => Ok(self.route.connect(Some(&self.host)).await?),
        }
    }
}
