//! Egress policies: their files, and what they allow. Nothing here touches the system.

mod address;
mod file;
mod name;
mod rule;
mod secret;
#[cfg(test)]
mod tests;

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use wildmatch::WildMatch;

pub use address::is_public;
pub use file::{MAX_BYTES, Mistake};
pub use name::{Name, Pattern};
pub use rule::Ports;
pub use secret::{MAX_VALUE, Secret};

use rule::{Rule, Target};

/// The default allows nothing.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    rules: Vec<Rule>,
    /// Patterns for who may use it.
    pub tenants: Option<Vec<String>>,
    /// In the sandbox's network. Without any, the host's are asked.
    pub resolvers: Vec<IpAddr>,
    pub secrets: Vec<Secret>,
    /// PEM files that the gateway trusts besides the host's.
    pub roots: Vec<PathBuf>,
    allows_encrypted_hello: bool,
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

    /// Whether `tenants` has it. Only `*` has a tenant that is not known.
    pub fn lists_tenant(&self, tenant: Option<&str>) -> bool {
        let matches = |pattern: &String| match tenant {
            Some(tenant) => WildMatch::new(pattern).matches(tenant),
            None => pattern == "*",
        };
        self.tenants.iter().flatten().any(matches)
    }

    /// An encrypted hello may hide any name, which is harmless where every name is allowed.
    pub fn allows_encrypted_hello(&self, port: u16) -> bool {
        let is_for_all = |rule: &Rule| {
            matches!(rule.target, Target::Names(Pattern::Any)) && rule.ports.contains(port)
        };
        self.allows_encrypted_hello || self.rules.iter().any(is_for_all)
    }

    /// Whether `target` could be one more entry of `allow`.
    pub fn check_grant(&self, target: &str) -> Result<(), String> {
        Rule::parse(target).map(drop)
    }

    /// Whether it plainly gives nothing that `other` does not.
    pub fn is_within(&self, other: &Self) -> bool {
        let is_covered = |rule: &Rule| other.rules.iter().any(|it| it.covers(rule));
        let has_same_terms = self.resolvers == other.resolvers
            && self.allows_encrypted_hello <= other.allows_encrypted_hello;
        self.secrets.is_empty()
            && (self.rules.is_empty() || has_same_terms && self.rules.iter().all(is_covered))
    }

    fn ports_at(&self, address: IpAddr) -> impl Iterator<Item = Ports> {
        self.rules.iter().filter_map(move |rule| match rule.target {
            Target::Range(range) if range.contains(&address) => Some(rule.ports),
            _ => None,
        })
    }
}
