//! A policy with all that its order brought.

use std::cell::LazyCell;
use std::net::IpAddr;
use std::sync::Arc;

use runtier_audit::{PolicyInForce, sha256};
use runtier_gateway_protocol::{Authority, Order, Part, roots_in};
use runtier_policy::{Name, Policy};
use rustls::{ClientConfig, RootCertStore};

use crate::authority::Signer;
use crate::credential::Credential;
use crate::delivery::{Delivery, Failure, read};

pub struct Rules {
    pub title: PolicyInForce,
    pub policy: Policy,
    pub host_resolvers: Vec<IpAddr>,
    /// One for each of the policy's secrets.
    credentials: Vec<Credential>,
    /// Present if there are any.
    pub tls: Option<Tls>,
}

type Upstream = LazyCell<Arc<ClientConfig>, Box<dyn FnOnce() -> Arc<ClientConfig>>>;

pub struct Tls {
    pub signer: Signer,
    /// Reading the host's roots takes as long as the rest of a start, so it waits for the first use.
    pub upstream: Upstream,
}

impl Rules {
    /// `spare` is used if the order has secrets and no authority yet.
    pub fn of(
        mut order: Order,
        delivery: &mut Delivery,
        spare: Option<Signer>,
    ) -> Result<Self, Failure> {
        let text = read(&delivery.one(&Part::Policy)?.into())?;
        let policy = Policy::parse(&text)?;
        let mut files = delivery.all(&Part::Secret);
        let mut credentials = Vec::new();
        for secret in &policy.secrets {
            let parts = files.next().zip(order.placeholders.remove(&secret.env));
            let (file, placeholder) = parts.ok_or("the order lacks a secret")?;
            let credential = Credential::new(secret, placeholder, &read(&file.into())?);
            let inherited = order.inherited.remove(&secret.env).unwrap_or_default();
            let credential = credential.map(|it| it.also_for(inherited));
            let place = secret.file.display();
            credentials.push(credential.map_err(|reason| format!("{place}: {reason}"))?);
        }
        let tls = if credentials.is_empty() {
            None
        } else {
            Some(Tls {
                signer: match order.authority {
                    Some(authority) => Signer::of(authority)?,
                    None => spare.map_or_else(Signer::new, Ok)?,
                },
                upstream: upstream(delivery)?,
            })
        };
        let title = PolicyInForce {
            policy: order.policy,
            digest: sha256(&text),
        };
        Ok(Self {
            title,
            policy,
            host_resolvers: order.host_resolvers,
            credentials,
            tls,
        })
    }

    pub fn authority(&self) -> Option<Authority> {
        self.tls.as_ref().map(|tls| tls.signer.authority.clone())
    }

    pub fn credentials_for(&self, host: &Name) -> impl Iterator<Item = &Credential> {
        self.credentials.iter().filter(|it| it.secret.is_for(host))
    }
}

fn upstream(delivery: &mut Delivery) -> Result<Upstream, Failure> {
    let mut roots = RootCertStore::empty();
    for (part, file) in delivery.take(|part| matches!(part, Part::Roots(_))) {
        if let Part::Roots(path) = part {
            let found = roots_in(&read(&file.into())?)
                .map_err(|why| format!("{}: {why}", path.display()))?;
            roots.extend(found.roots);
        }
    }
    let hosts = delivery.all(&Part::HostRoots).next();
    let config = ClientConfig::builder_with_provider(crate::crypto::cryptography());
    let config = config.with_safe_default_protocol_versions()?;
    Ok(LazyCell::new(Box::new(move || {
        if let Some(found) = hosts.and_then(|file| roots_in(&read(&file.into()).ok()?).ok()) {
            roots.extend(found.roots);
        }
        let mut config = config.with_root_certificates(roots).with_no_client_auth();
        config.alpn_protocols = vec![b"http/1.1".into()];
        config.into()
    })))
}
