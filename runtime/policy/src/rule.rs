//! One entry of `allow` or `deny`.

use std::net::IpAddr;

use ipnet::IpNet;

use crate::name::{Name, Pattern};

#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub target: Target,
    pub ports: Ports,
}

#[derive(Clone, Debug)]
pub(crate) enum Target {
    Names(Pattern),
    Range(IpNet),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ports {
    pub first: u16,
    pub last: u16,
}

impl Ports {
    pub fn contains(self, port: u16) -> bool {
        (self.first..=self.last).contains(&port)
    }

    fn parse(text: &str) -> Option<Self> {
        let (first, last) = match text {
            "*" => ("1", "65535"),
            _ => text.split_once('-').unwrap_or((text, text)),
        };
        let (first, last) = (first.parse().ok()?, last.parse().ok()?);
        (0 < first && first <= last).then_some(Self { first, last })
    }
}

impl Rule {
    pub fn has_name(&self, name: &Name) -> bool {
        matches!(&self.target, Target::Names(pattern) if pattern.matches(name))
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        matches!(self.target, Target::Range(range) if range.contains(&address))
    }

    pub fn covers(&self, other: &Self) -> bool {
        let has_target = match (&self.target, &other.target) {
            (Target::Names(own), Target::Names(other)) => own.covers(other),
            (Target::Range(own), Target::Range(other)) => own.contains(other),
            _ => false,
        };
        has_target
            && self.ports.contains(other.ports.first)
            && self.ports.contains(other.ports.last)
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        if text.contains("://") {
            return Err(format!("{text:?} is a URL: write HOST:PORT"));
        }
        let Some((target, ports)) = text.rsplit_once(':').filter(|_| !text.ends_with(']')) else {
            return Err(format!("{text:?} has no port: write HOST:PORT"));
        };
        let target = Target::parse(target)?;
        let ports = Ports::parse(ports).ok_or_else(|| {
            format!(
                "{ports:?} is not a TCP port from 1 to 65535, a range such as 8000-8080, or `*`"
            )
        })?;
        Ok(Self { target, ports })
    }
}

impl Target {
    pub fn parse(text: &str) -> Result<Self, String> {
        let bracketed = text.strip_prefix('[').and_then(|it| it.strip_suffix(']'));
        if bracketed.is_none() && text.contains(':') {
            return Err("an IPv6 address needs brackets, as in [2001:db8::/32]:443".into());
        }
        let bare = bracketed.unwrap_or(text);
        let range = (bare.parse().ok()).or(bare.parse::<IpAddr>().ok().map(IpNet::from));
        let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
        match range {
            // Which of the two was meant decides how much is open.
            Some(range) if range != range.trunc() => Err(format!(
                "{text:?} has bits set after its prefix: write {} or {}",
                range.trunc(),
                range.addr()
            )),
            Some(range) => Ok(Self::Range(range)),
            None if bracketed.is_some() || bare.contains('/') || bare.chars().all(is_numeric) => {
                Err(format!("{text:?} is not an address or a range of them"))
            }
            None => Pattern::parse(text).map(Self::Names),
        }
    }
}
