//! Egress policies: their files, and what they allow. Nothing here touches the system.

mod address;
mod file;
mod name;
mod proxy;
mod request;
mod rule;
mod secret;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use wildmatch::WildMatch;

pub use address::{is_public, stand_in};
pub use file::{MAX_BYTES, Mistake, check_name};
pub use name::{Name, Pattern};
pub use proxy::{Proxy, ProxyHost};
pub use request::{Head, MAX_MCP_BODY, Verdict, Watch, is_literal_path};
pub use rule::Ports;
pub use secret::{MAX_VALUE, Secret};

use address::is_private;
use request::RequestRule;
use rule::{Rule, Target};

/// The default allows nothing.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    rules: Vec<Rule>,
    /// They win over `rules`.
    denials: Vec<Rule>,
    /// The names that may resolve to a private address.
    private: Vec<Pattern>,
    requests: Vec<RequestRule>,
    /// From the operator's configuration, and not from the file.
    pub proxy: Option<Proxy>,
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

    /// Those that `allow` has for it. `deny` may take some away.
    pub fn ports_of(&self, name: &Name) -> impl Iterator<Item = Ports> {
        let rules = self.rules.iter().filter(|rule| rule.has_name(name));
        rules.map(|rule| rule.ports)
    }

    /// Whether it is allowed on any port.
    pub fn may_resolve(&self, name: &Name) -> bool {
        // The lowest port that is left begins an allowed range, or follows a denied one.
        let denials = self.denials.iter().filter(|rule| rule.has_name(name));
        let after_denials = denials.filter_map(|rule| rule.ports.last.checked_add(1));
        let mut candidates = self.ports_of(name).map(|it| it.first).chain(after_denials);
        candidates.any(|port| self.allows_name(name, port))
    }

    /// Whether a range has it, whatever name it goes by.
    pub fn lists(&self, destination: SocketAddr) -> bool {
        has_destination(&self.rules, destination) && !self.denies_address(destination)
    }

    pub fn denies_address(&self, destination: SocketAddr) -> bool {
        has_destination(&self.denials, destination)
    }

    pub fn denies_name(&self, name: &Name, port: u16) -> bool {
        (self.denials.iter()).any(|rule| rule.has_name(name) && rule.ports.contains(port))
    }

    /// Whether an allowed name may stand for this address. Otherwise whoever controls one such name
    /// could point it at a metadata service or an internal host.
    pub fn may_answer_with(&self, name: &Name, address: IpAddr) -> bool {
        self.may_be_at(name, address) || self.rules.iter().any(|rule| rule.has_address(address))
    }

    /// Whether the name needs no range to be reached at this address.
    pub fn may_be_at(&self, name: &Name, address: IpAddr) -> bool {
        is_public(address)
            || is_private(address) && self.private.iter().any(|it| it.matches(name))
            || address == stand_in(name) && self.leaves_to_proxy(name)
    }

    /// Whether the proxy may look it up where we cannot. It could take a name that the sandbox has
    /// made up, such as `localhost` or `0x7f.0x1`, for an address of its own.
    pub fn leaves_to_proxy(&self, name: &Name) -> bool {
        let is_global = (name.as_str().rsplit_once('.')).is_some_and(|(_, top)| {
            top.starts_with(|c: char| c.is_ascii_alphabetic())
                && !["localhost", "localdomain", "local", "internal"].contains(&top)
        });
        (self.proxy.as_ref()).is_some_and(|proxy| proxy.carries(Some(name), None))
            && (is_global
                || self.spells_out(name)
                || self.private.iter().any(|it| it.matches(name)))
    }

    /// `name` must have resolved to the destination.
    pub fn allows_by_name(&self, name: &Name, destination: SocketAddr) -> bool {
        self.allows_name(name, destination.port())
            && !self.denies_address(destination)
            && (self.may_be_at(name, destination.ip()) || self.lists(destination))
    }

    /// Whether `allow` has this very name, and not only a wildcard.
    pub fn spells_out(&self, name: &Name) -> bool {
        (self.rules.iter())
            .any(|it| matches!(&it.target, Target::Names(Pattern::Exactly(own)) if own == name))
    }

    /// Whether the name that a client asks for matters even in an allowed range.
    pub fn restricts_names(&self) -> bool {
        let is_name = |rule: &Rule| matches!(rule.target, Target::Names(_));
        !self.requests.is_empty() || self.denials.iter().any(is_name)
    }

    /// Whether the gateway terminates TLS to some host, and so needs a certificate authority.
    pub fn inspects(&self) -> bool {
        !self.secrets.is_empty() || !self.requests.is_empty()
    }

    pub fn has_any_request_rules(&self) -> bool {
        !self.requests.is_empty()
    }

    pub fn has_request_rules(&self, host: &Name) -> bool {
        self.requests_of(host).next().is_some()
    }

    /// The hosts with request rules that the policy spells out.
    pub fn ruled_hosts(&self) -> BTreeSet<&Name> {
        let allowed = self.rules.iter().filter_map(|rule| match &rule.target {
            Target::Names(pattern) => Some(pattern),
            Target::Range(_) => None,
        });
        let patterns = (self.requests.iter().flat_map(|rule| &rule.hosts)).chain(allowed);
        let names = patterns.filter_map(|pattern| match pattern {
            Pattern::Exactly(name) => Some(name),
            _ => None,
        });
        names.filter(|name| self.has_request_rules(name)).collect()
    }

    /// Whether every request to `host` that `before` allows is plainly still allowed.
    pub fn keeps_requests_of(&self, before: &Self, host: &Name) -> bool {
        let is_kept = |old: &RequestRule| {
            (self.requests_of(host)).any(|new| new.paths == old.paths && new.grant == old.grant)
        };
        !self.has_request_rules(host)
            || before.has_request_rules(host) && before.requests_of(host).all(is_kept)
    }

    /// For a host that has request rules. Also gives the MCP tools that the body calls.
    pub fn judge(
        &self,
        host: &Name,
        head: &Head<'_>,
        body: Option<&[u8]>,
    ) -> (Verdict, Vec<String>) {
        let mut tools = Vec::new();
        let verdict = request::judge(self.requests_of(host), head, body, &mut tools);
        (verdict.unwrap_or_else(Verdict::Deny), tools)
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
        self.allows_encrypted_hello || self.rules.iter().any(is_for_all) && !self.restricts_names()
    }

    /// Whether `target` could be one more entry of `allow`.
    pub fn check_grant(&self, target: &str) -> Result<(), String> {
        let rule = Rule::parse(target)?;
        if self.denials.iter().any(|it| it.covers(&rule)) {
            return Err(format!("the policy's `deny` has {target}, and wins"));
        }
        Ok(())
    }

    /// Whether it plainly gives nothing that `other` does not.
    pub fn is_within(&self, other: &Self) -> bool {
        let is_covered = |rule: &Rule| other.rules.iter().any(|it| it.covers(rule));
        let is_denied = |rule: &Rule| self.denials.iter().any(|it| it.covers(rule));
        let may_be_private = |name: &Pattern| other.private.iter().any(|it| it.covers(name));
        let has_same_terms = self.resolvers == other.resolvers
            && other.denials.iter().all(is_denied)
            && self.private.iter().all(may_be_private)
            && (other.requests.is_empty() || self.requests == other.requests)
            && self.allows_encrypted_hello <= other.allows_encrypted_hello;
        self.secrets.is_empty()
            && (self.rules.is_empty() || has_same_terms && self.rules.iter().all(is_covered))
    }

    fn allows_name(&self, name: &Name, port: u16) -> bool {
        self.ports_of(name).any(|ports| ports.contains(port)) && !self.denies_name(name, port)
    }

    fn requests_of(&self, host: &Name) -> impl Iterator<Item = &RequestRule> {
        self.requests.iter().filter(|rule| rule.is_for(host))
    }
}

fn has_destination(rules: &[Rule], to: SocketAddr) -> bool {
    (rules.iter()).any(|rule| rule.has_address(to.ip()) && rule.ports.contains(to.port()))
}
