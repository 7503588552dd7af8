//! The operator's proxy: where it is, and what goes past it.

use std::net::IpAddr;

use crate::name::{Name, Pattern};
use crate::rule::Target;

#[derive(Clone, Debug)]
pub struct Proxy {
    pub host: ProxyHost,
    pub port: u16,
    exceptions: Vec<Target>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ProxyHost {
    Name(Name),
    Address(IpAddr),
}

impl Proxy {
    /// No reason quotes the URL, which may have a password in it.
    pub fn parse(url: &str, exceptions: &[String]) -> Result<Self, String> {
        let url = url.trim().to_ascii_lowercase();
        let place = url.strip_prefix("http://").unwrap_or(&url);
        if place.contains('@') {
            return Err("the proxy's URL has credentials: put them in a file".into());
        }
        if place.contains("://") {
            return Err("the proxy's URL must begin with http://".into());
        }
        let parts = place.trim_end_matches('/').rsplit_once(':');
        let (host, port) = (parts.and_then(|(host, port)| Some((host, port.parse().ok()?))))
            .filter(|(_, port)| *port != 0)
            .ok_or("the proxy's URL has no port: write http://HOST:PORT")?;
        let host = match Target::parse(host) {
            _ if host == "localhost" => ProxyHost::Address([127, 0, 0, 1].into()),
            Ok(Target::Names(Pattern::Exactly(name))) => ProxyHost::Name(name),
            Ok(Target::Range(one)) if !host.contains('/') => ProxyHost::Address(one.addr()),
            _ => return Err("the proxy's URL has no host: write http://HOST:PORT".into()),
        };
        Ok(Self {
            host,
            port,
            exceptions: (exceptions.iter().map(|it| exception(it))).collect::<Result<_, _>>()?,
        })
    }

    pub fn check_exception(text: &str) -> Result<(), String> {
        exception(text).map(drop)
    }

    /// Whether a connection goes through it, going by as much as is known of the destination.
    pub fn carries(&self, name: Option<&Name>, address: Option<IpAddr>) -> bool {
        !self.exceptions.iter().any(|exception| match exception {
            Target::Names(pattern) => name.is_some_and(|it| pattern.matches(it)),
            Target::Range(range) => address.is_some_and(|it| range.contains(&it)),
        })
    }
}

/// Also as people write them in `NO_PROXY`.
fn exception(text: &str) -> Result<Target, String> {
    match text.trim() {
        below if below.starts_with('.') => Target::parse(&format!("*{below}")),
        v6 if v6.matches(':').count() > 1 && !v6.starts_with('[') => {
            Target::parse(&format!("[{v6}]"))
        }
        other if other.contains(':') && !other.ends_with(']') => Err(format!(
            "{text:?} has a port: an exception is a host or a range"
        )),
        other => Target::parse(other),
    }
}
