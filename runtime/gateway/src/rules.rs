//! A policy with all that its order brought.

use std::cell::{LazyCell, RefCell};
use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use runtier_audit::{PolicyInForce, sha256};
use runtier_gateway_protocol::{Authority, Order, Part, roots_in};
use runtier_policy::{Name, Policy, Proxy, Secret};
use rustls::{ClientConfig, RootCertStore};
use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::authority::Signer;
use crate::credential::Credential;
use crate::delivery::{Delivery, Failure, read};

pub struct Rules {
    pub title: PolicyInForce,
    pub policy: Policy,
    pub host_resolvers: Vec<IpAddr>,
    /// One for each of the policy's secrets.
    credentials: Vec<Credential>,
    /// Present if there are any, or request rules.
    pub tls: Option<Tls>,
    /// `USER:PASSWORD` in Base64.
    pub proxy_login: Option<String>,
    /// The hosts with request rules that can be looked up, and what the survey has found.
    pub ruled_hosts: Vec<Name>,
    pub ruled_addresses: RefCell<BTreeSet<IpAddr>>,
    pub ruled_surveyed: Mutex<Option<Instant>>,
    pub proxy_surveyed: Mutex<Option<(Instant, Vec<IpAddr>)>>,
}

type Upstream = LazyCell<Arc<ClientConfig>, Box<dyn FnOnce() -> Arc<ClientConfig>>>;

pub struct Tls {
    pub signer: Signer,
    /// Reading the host's roots takes as long as the rest of a start, so it waits for the first use.
    pub upstream: Upstream,
}

impl Rules {
    /// `spare` is used if the order needs an authority and has none yet.
    pub fn of(
        mut order: Order,
        delivery: &mut Delivery,
        spare: Option<Signer>,
    ) -> Result<Self, Failure> {
        let (mut policy, mut text) = (Policy::default(), Vec::new());
        for file in delivery
            .all(&Part::Included)
            .chain([delivery.one(&Part::Policy)?])
        {
            let more = read(&file.into())?;
            policy = policy.and(&more)?;
            text.extend(more);
        }
        let mut proxy_login = None;
        if let Some(proxy) = &order.proxy {
            policy.proxy = Some(Proxy::parse(&proxy.url, &proxy.exceptions)?);
            if let Some(path) = &proxy.credentials {
                let login = login_in(&read(&delivery.one(&Part::ProxyCredentials)?.into())?);
                proxy_login = Some(login.map_err(|why| format!("{}: {why}", path.display()))?);
            }
        }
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
        let tls = if !policy.inspects() {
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
            proxy_login,
            ruled_hosts: policy.ruled_hosts().into_iter().cloned().collect(),
            ruled_addresses: RefCell::default(),
            ruled_surveyed: Mutex::default(),
            proxy_surveyed: Mutex::default(),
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

fn login_in(file: &[u8]) -> Result<String, String> {
    match Secret::value_in(file)? {
        login if login.contains(':') => Ok(BASE64_STANDARD.encode(login)),
        _ => Err("the proxy's credentials must be USER:PASSWORD".into()),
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
        config
            .with_root_certificates(roots)
            .with_no_client_auth()
            .into()
    })))
}
