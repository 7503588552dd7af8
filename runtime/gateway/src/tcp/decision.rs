//! Deciding a connection.
//!
//! One address may serve many names, so an allowed address is not enough where the client says which
//! name it wants. That must be one that resolved to this address.

use std::io;
use std::rc::Rc;
use std::time::Duration;

use runtier_policy::Name;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::greeting::{self, Greeting, MAX_PIECES, Progress};
use super::relay;
use crate::http::{self, Transport};
use crate::journal::{DENIED, NO_RULE};
use crate::route::Route;
use crate::stream::Stream;

/// Shared front ends listen here, and a client could reach any of their sites by not greeting.
const WEB_PORTS: [u16; 2] = [80, 443];
const NO_NAME: &str = "it asks for no name that is allowed at this address";
const ONLY_HTTP: &str = "a host with request rules is there, and takes only HTTP under its name";
const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
/// Behind a proxy, how long a client has to greet before the server may be the one to speak first.
const SILENCE: Duration = Duration::from_secs(1);

#[derive(PartialEq, Eq)]
enum Way {
    Untouched,
    /// Each request is held to the first one's host, and to that host's rules.
    Inspected(Transport),
}

pub async fn serve(route: &Rc<Route>, client: &Stream) -> io::Result<()> {
    if route
        .gateway
        .rules()
        .policy
        .denies_address(route.destination)
    {
        return route.deny(DENIED, None);
    }
    if let Err(reason) = route.survey().await {
        return route.deny(reason, None);
    }
    let (rules, names) = (route.gateway.rules(), route.names());
    let is_listed = rules.policy.lists(route.destination);
    if !is_listed && names.is_empty() {
        return route.deny(NO_RULE, None);
    }
    let has_secret = names.iter().any(|it| rules.policy.has_secret_for(it));
    let is_free = is_listed && !has_secret && !rules.policy.restricts_names();
    let may_be_proxied =
        route.is_proxied(None) || names.iter().any(|it| route.is_proxied(Some(it)));
    drop(rules);
    route.is_unread.set(is_free);
    let mut said = Vec::new();
    let greeting = if is_free {
        Greeting::Other
    } else if is_web(route) || route.is_ruled() {
        greeting::read(client.clone(), &mut said, true).await?
    } else if may_be_proxied {
        // A tunnel is to one name, so it waits for the client to say which.
        let greeting = greeting::read(client.clone(), &mut said, false);
        (tokio::time::timeout(SILENCE, greeting).await).unwrap_or(Ok(Greeting::Other))?
    } else {
        // In some protocols the server speaks first.
        route.admit()?;
        let (server, mut byte) = (route.connect(None).await?, [0]);
        tokio::select! {
            biased;
            greeting = greeting::read(client.clone(), &mut said, false) => greeting?,
            _ = server.tcp().peek(&mut byte) => Greeting::Other,
        }
    };

    let is_named = greeting != Greeting::Other;
    if greeting == Greeting::Oversized && !is_listed {
        let _: io::Result<()> = route.deny(http::REQUEST_TOO_LARGE, None);
        return http::turn_away(client.clone()).await;
    }
    // The policy may have changed while the client was silent.
    if let Err(reason) = route.survey().await {
        return route.deny(reason, None);
    }
    let (name, way) = match http2_host(route, &said) {
        Some(name) => (Some(name), Way::Inspected(Transport::Http2)),
        None => judge(route, greeting)?,
    };
    route.is_inspected.set(way != Way::Untouched);
    route.allow(name.as_ref())?;
    if let (Some(name), Way::Inspected(transport)) = (name.clone(), way) {
        return http::serve(route, name, transport, client, said).await;
    }
    let restricts_names = route.gateway.rules().policy.restricts_names();
    let server = match route.server() {
        Some(server) => server,
        None => route.connect(name.as_ref().filter(|_| is_named)).await?,
    };
    let upward = async {
        if is_named || name.is_none() && !restricts_names {
            server.clone().write_all(&said).await?;
            drop(said);
        } else {
            pass_late_greeting(route, client.clone(), server.clone(), said).await?;
        }
        relay::one_way(client, &server).await
    };
    tokio::try_join!(upward, relay::one_way(&server, client)).map(drop)
}

/// HTTP/2 in the clear begins without a name, so it can only be for the one host with rules there.
fn http2_host(route: &Route, said: &[u8]) -> Option<Name> {
    said.starts_with(HTTP2_PREFACE).then_some(())?;
    let (policy, mut names) = (&route.gateway.rules().policy, route.names());
    names.retain(|name| policy.has_request_rules(name));
    names.pop_first().filter(|_| names.is_empty())
}

/// By the policy as it is now, which may not be the one that it was accepted under.
fn judge(route: &Route, greeting: Greeting) -> io::Result<(Option<Name>, Way)> {
    let (policy, names) = (&route.gateway.rules().policy, route.names());
    let asked = greeting.name().cloned();
    route.asked.replace(asked.clone());
    if (asked.as_ref()).is_some_and(|name| policy.denies_name(name, route.destination.port())) {
        return route.deny(DENIED, asked.as_ref());
    }
    let is_ruled = route.is_ruled()
        || asked
            .as_ref()
            .is_some_and(|it| policy.has_request_rules(it));
    match greeting {
        // The gateway answers this itself, so no hidden name gets anywhere.
        Greeting::Tls(Some(name)) | Greeting::EncryptedHello(name)
            if names.contains(&name) && (is_ruled || policy.has_secret_for(&name)) =>
        {
            Ok((Some(name), Way::Inspected(Transport::Tls)))
        }
        // No certificate shows that the server answers to a name that the sandbox has made up.
        Greeting::Http(Some(name))
            if is_ruled
                && names.contains(&name)
                && (policy.has_request_rules(&name) || policy.spells_out(&name)) =>
        {
            Ok((Some(name), Way::Inspected(Transport::Http1)))
        }
        _ if is_ruled => route.deny(ONLY_HTTP, asked.as_ref()),
        // Any name could be in what cannot be read.
        Greeting::Oversized if policy.restricts_names() => {
            route.deny(http::REQUEST_TOO_LARGE, None)
        }
        Greeting::Tls(Some(name)) if names.contains(&name) => Ok((Some(name), Way::Untouched)),
        _ if policy.lists(route.destination) => Ok((None, Way::Untouched)),
        Greeting::EncryptedHello(name) if !names.contains(&name) => {
            route.deny(NO_NAME, Some(&name))
        }
        Greeting::EncryptedHello(name)
            if policy.allows_encrypted_hello(route.destination.port()) =>
        {
            Ok((Some(name), Way::Untouched))
        }
        Greeting::EncryptedHello(name) => {
            route.deny("its encrypted hello could hide another name", Some(&name))
        }
        Greeting::Http(Some(name)) if names.contains(&name) => {
            Ok((Some(name), Way::Inspected(Transport::Http1)))
        }
        Greeting::Tls(name) | Greeting::Http(name) => route.deny(NO_NAME, name.as_ref()),
        Greeting::Oversized => route.deny(http::REQUEST_TOO_LARGE, None),
        Greeting::Other if names.is_empty() => route.deny(NO_RULE, None),
        Greeting::Other if is_web(route) => route.deny("it is neither TLS nor HTTP", None),
        Greeting::Other => Ok((names.into_iter().next(), Way::Untouched)),
    }
}

/// A client that paused, or let the server speak first, may yet ask for a name. Its bytes pass as
/// they come only while they cannot have said one.
async fn pass_late_greeting(
    route: &Route,
    mut client: Stream,
    mut server: Stream,
    mut said: Vec<u8>,
) -> io::Result<()> {
    let mut passed = 0;
    for _ in 0..MAX_PIECES {
        match greeting::progress(&said) {
            Progress::Known(greeting) => {
                return match judge(route, greeting)? {
                    (_, Way::Untouched) => server.write_all(&said[passed..]).await,
                    (name, _) => route.deny("its greeting came too late", name.as_ref()),
                };
            }
            Progress::Unclear => {
                server.write_all(&said[passed..]).await?;
                passed = said.len();
            }
            Progress::Begun => {}
        }
        said.reserve(4096);
        if client.read_buf(&mut said).await? == 0 {
            return Ok(());
        }
    }
    route.deny(NO_NAME, None)
}

fn is_web(route: &Route) -> bool {
    WEB_PORTS.contains(&route.destination.port())
}
