//! Egress policies: their files, and what they allow. Nothing here touches the system.

mod address;
mod file;
mod name;
mod rule;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

pub use address::is_public;
pub use file::{MAX_BYTES, Mistake};
pub use name::{Name, Pattern};
pub use rule::Ports;

use rule::{Rule, Target};

/// The default allows nothing.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    rules: Vec<Rule>,
    /// Who may use it, if not everyone.
    pub tenants: Option<Vec<String>>,
    /// In the sandbox's network. Without any, the host's are asked.
    pub resolvers: Vec<IpAddr>,
    pub secrets: Vec<Secret>,
    /// PEM files that the gateway trusts besides the host's.
    pub roots: Vec<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Secret {
    pub env: String,
    pub file: PathBuf,
    hosts: Vec<Pattern>,
}

impl Secret {
    pub fn is_for(&self, host: &Name) -> bool {
        self.hosts.iter().any(|pattern| pattern.matches(host))
    }
}

impl Policy {
    /// The first and last address of each rule that has a range, with its ports.
    pub fn ranges(&self) -> impl Iterator<Item = (IpAddr, IpAddr, Ports)> {
        self.rules.iter().filter_map(|rule| match rule.target {
            Target::Range(range) => Some((range.network(), range.broadcast(), rule.ports)),
            Target::Names(_) => None,
        })
    }

    pub fn ports_of(&self, name: &Name) -> impl Iterator<Item = Ports> {
        self.rules.iter().filter_map(|rule| match &rule.target {
            Target::Names(pattern) if pattern.matches(name) => Some(rule.ports),
            _ => None,
        })
    }

    pub fn may_resolve(&self, name: &Name) -> bool {
        self.ports_of(name).next().is_some()
    }

    /// Whether a range has it, whatever name it goes by.
    pub fn lists(&self, destination: SocketAddr) -> bool {
        self.ports_at(destination.ip())
            .any(|ports| ports.contains(destination.port()))
    }

    /// Whether an allowed name may stand for this address. Otherwise whoever controls one such name
    /// could point it at a metadata service or an internal host.
    pub fn may_answer_with(&self, address: IpAddr) -> bool {
        is_public(address) || self.ports_at(address).next().is_some()
    }

    /// `name` must have resolved to the destination.
    pub fn allows_by_name(&self, name: &Name, destination: SocketAddr) -> bool {
        (self.ports_of(name)).any(|ports| ports.contains(destination.port()))
            && (is_public(destination.ip()) || self.lists(destination))
    }

    pub fn has_secret_for(&self, host: &Name) -> bool {
        self.secrets.iter().any(|secret| secret.is_for(host))
    }

    fn ports_at(&self, address: IpAddr) -> impl Iterator<Item = Ports> {
        self.rules.iter().filter_map(move |rule| match rule.target {
            Target::Range(range) if range.contains(&address) => Some(rule.ports),
            _ => None,
        })
    }
}
