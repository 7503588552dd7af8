//! Deciding a connection.
//!
//! One address may serve many names, so an allowed address is not enough where the client says which
//! name it wants. That must be one that resolved to this address.

use std::io;

use runtier_policy::Name;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::greeting::{self, Greeting, MAX_PIECES, Progress};
use super::relay;
use crate::http;
use crate::journal::NO_RULE;
use crate::route::Route;
use crate::stream::Stream;

/// Shared front ends listen here, and a client could reach any of their sites by not greeting.
const WEB_PORTS: [u16; 2] = [80, 443];
const NO_NAME: &str = "it asks for no name that is allowed at this address";

#[derive(PartialEq, Eq)]
enum Way {
    Untouched,
    /// Each request is held to the first one's host.
    Http,
    /// The same inside TLS, where secrets are put in.
    Opened,
}

pub async fn serve(route: &Route, client: &Stream) -> io::Result<()> {
    let (rules, names) = (route.gateway.rules(), route.names());
    let is_listed = rules.policy.lists(route.destination);
    if !is_listed && names.is_empty() {
        return route.deny(NO_RULE, None);
    }
    let is_free = is_listed && !names.iter().any(|it| rules.policy.has_secret_for(it));
    drop(rules);
    let mut said = Vec::new();
    let greeting = if is_free {
        Greeting::Other
    } else if is_web(route) {
        greeting::read(client.clone(), &mut said, true).await?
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
    let (name, way) = judge(route, greeting)?;
    route.allow(name.as_ref())?;
    if let Some(name) = name.clone().filter(|_| way != Way::Untouched) {
        return http::serve(route, name, way == Way::Opened, client, said).await;
    }
    let server = match route.server() {
        Some(server) => server,
        None => route.connect(name.as_ref().filter(|_| is_named)).await?,
    };
    let upward = async {
        if is_named || name.is_none() {
            server.clone().write_all(&said).await?;
            drop(said);
        } else {
            pass_late_greeting(route, client.clone(), server.clone(), said).await?;
        }
        relay::one_way(client, &server).await
    };
    tokio::try_join!(upward, relay::one_way(&server, client)).map(drop)
}

/// By the policy as it is now, which may not be the one that it was accepted under.
fn judge(route: &Route, greeting: Greeting) -> io::Result<(Option<Name>, Way)> {
    let (policy, names) = (&route.gateway.rules().policy, route.names());
    match greeting {
        // The gateway answers this itself, so no hidden name gets anywhere.
        Greeting::Tls(Some(name)) | Greeting::EncryptedHello(name)
            if names.contains(&name) && policy.has_secret_for(&name) =>
        {
            Ok((Some(name), Way::Opened))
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
        Greeting::Http(Some(name)) if names.contains(&name) => Ok((Some(name), Way::Http)),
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
