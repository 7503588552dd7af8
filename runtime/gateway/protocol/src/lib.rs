//! What the runtime tells a gateway: [`Part`]s that carry descriptors, and then an [`Order`].
//!
//! A gateway outlives an upgrade, so a change to what it may be sent needs a new [`VERSION`].

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use runtier_network::firewall::{Endpoints, Opening};
use runtier_policy::{Policy, Ports};
use rustls::RootCertStore;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
/// An argument that lets the gateway make its key while the runtime still builds the firewall.
pub const NEW_AUTHORITY: &str = "--new-authority";

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    /// Comes first.
    Version(u32),

    // These come only with the first order.
    Begin {
        container: String,
        #[serde(rename = "doors")]
        endpoints: Endpoints,
    },
    Network,
    /// A pidfd. The gateway ends with that process.
    Owner,
    Audit,
    /// Where to start a new log if that one is removed.
    AuditPath(PathBuf),
    /// Listens for later orders.
    Orders,
    Tcp,
    Udp,
    Firewall,
    Refusals,
    /// The FIFO with a guest's reports of the programs that it executes.
    Executions,
    /// One of the descriptors of a [`Watch`], which come in their order.
    Watch,
    /// Comes last in place of an order, after the watch on a container that has joined.
    Joined,

    /// A file, which the runtime has checked.
    Policy,
    /// Likewise. Each comes after those that it includes itself.
    Included,
    /// A file with `USER:PASSWORD`, which the runtime has not read.
    ProxyCredentials,
    /// A file, which the runtime has not read. They come in the policy's order.
    Secret,
    HostRoots,
    Roots(PathBuf),
    /// Comes last.
    Order(Order),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub policy: String,
    /// By variable.
    pub placeholders: BTreeMap<String, String>,
    /// Those that a fork's processes have from the sandboxes before it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inherited: BTreeMap<String, Vec<String>>,
    pub authority: Option<Authority>,
    pub host_resolvers: Vec<IpAddr>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<ProxySettings>,
}

pub const RING_BYTES: usize = 512 << 10;

/// An eBPF program that reports what a container on the host's kernel executes.
pub struct Watch {
    /// The program runs while this is open.
    pub link: OwnedFd,
    pub ring: OwnedFd,
    /// By [`Counter`].
    pub counts: OwnedFd,
    /// The program knows this pid namespace by its inode, which no other may get meanwhile.
    pub namespace: OwnedFd,
    /// A pidfd of the container's first process.
    pub process: OwnedFd,
}

impl Watch {
    pub fn into_descriptors(self) -> [OwnedFd; 5] {
        [
            self.link,
            self.ring,
            self.counts,
            self.namespace,
            self.process,
        ]
    }

    pub fn next_in(descriptors: &mut impl Iterator<Item = OwnedFd>) -> Option<Self> {
        Some(Self {
            link: descriptors.next()?,
            ring: descriptors.next()?,
            counts: descriptors.next()?,
            namespace: descriptors.next()?,
            process: descriptors.next()?,
        })
    }
}

#[derive(Clone, Copy)]
pub enum Counter {
    /// These two are of the programs that found no room in the ring.
    Repeated,
    Killed,
    /// The gateway sets it when the container has ended, since its pid namespace may live on.
    IsUnread,
}

/// As the operator wrote them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProxySettings {
    pub url: String,
    pub exceptions: Vec<String>,
    pub credentials: Option<PathBuf>,
}

/// A sandbox's own certificate authority. Nobody but that sandbox trusts it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Authority {
    /// PEM.
    pub certificate: String,
    /// PKCS #8, in Base64.
    pub key: String,
}

/// The authority, which the first policy that inspects TLS brings about. After a failure nothing has changed.
pub type Answer = Result<Option<Authority>, String>;

/// What a policy opens before any name has been looked up.
pub fn ranges_of(policy: &Policy) -> impl Iterator<Item = Opening> {
    (policy.ranges()).map(|(first, last, ports)| opening(first, last, ports))
}

pub fn opening(first: IpAddr, last: IpAddr, ports: Ports) -> Opening {
    Opening {
        addresses: first..=last,
        ports: ports.first..=ports.last,
    }
}

/// The certificates in a PEM file.
pub fn roots_in(text: &[u8]) -> Result<RootCertStore, &'static str> {
    let (text, _) = encoding_rs::UTF_8.decode_with_bom_removal(text);
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(text.as_bytes()).flatten());
    (!roots.is_empty())
        .then_some(roots)
        .ok_or("it holds no PEM certificate")
}

pub const MAX_FILE: usize = 16 << 20;

#[cfg(test)]
mod tests {
    use super::*;

    /// The fixture is what a release sent. It never changes: a new version gets a new one.
    #[test]
    fn version_1_keeps_its_bytes() {
        for line in include_str!("../fixtures/orders-1.jsonl").lines() {
            let part: Part = serde_json::from_str(line).unwrap();
            assert_eq!(serde_json::to_string(&part).unwrap(), line);
        }
    }
}
