//! The gateway's own lookups. A workload could know where the proxy or a host with request rules
//! is without asking, and go there by the address or under another name.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::rc::Rc;
use std::time::Duration;

use runtier_policy::{Name, ProxyHost};
use simple_dns::TYPE;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::dns::{address_in, upstream};
use crate::rules::Rules;
use crate::shared::Gateway;
use crate::sockets::Side;

const FRESH: Duration = Duration::from_secs(30);
const AT_ONCE: usize = 32;
/// Old addresses are kept up to this many, since a server stays at one after its name has moved on.
const MAX_ADDRESSES: usize = 16 << 10;

/// Brings `rules.ruled_addresses` up to date. It fails until each host has had an answer.
pub async fn of_ruled_hosts(gateway: &Rc<Gateway>, rules: &Rc<Rules>) -> Result<(), &'static str> {
    if rules.ruled_hosts.is_empty() {
        return Ok(());
    }
    let mut surveyed = rules.ruled_surveyed.lock().await;
    if surveyed.is_some_and(|time| time.elapsed() < FRESH) {
        return Ok(());
    }
    let (mut found, mut is_whole) = (BTreeSet::new(), true);
    for hosts in rules.ruled_hosts.chunks(AT_ONCE) {
        let mut lookups = JoinSet::new();
        for host in hosts {
            let (gateway, rules, host) = (gateway.clone(), rules.clone(), host.clone());
            lookups.spawn_local(async move {
                let lookup = addresses(&gateway, upstream::choose(&rules, true), &host);
                if !rules.policy.leaves_to_proxy(&host) {
                    return lookup.await;
                }
                let found = tokio::time::timeout(upstream::BEHIND_PROXY, lookup).await;
                Some(found.ok().flatten().unwrap_or_default())
            });
        }
        for answer in lookups.join_all().await {
            is_whole &= answer.is_some();
            found.extend(answer.into_iter().flatten());
        }
    }
    let mut known = rules.ruled_addresses.borrow_mut();
    if known.len() > MAX_ADDRESSES && is_whole {
        known.clear();
    }
    known.extend(found);
    if !is_whole && surveyed.is_none() {
        return Err("the hosts with request rules could not be looked up, and it may be one");
    }
    *surveyed = Some(Instant::now());
    Ok(())
}

/// Where the proxy is, if there is one. While the resolvers are silent, it is where it was.
pub async fn of_proxy(gateway: &Gateway, rules: &Rules) -> Result<Vec<IpAddr>, &'static str> {
    let name = match rules.policy.proxy.as_ref().map(|it| &it.host) {
        None => return Ok(Vec::new()),
        Some(ProxyHost::Address(address)) => return Ok(vec![*address]),
        Some(ProxyHost::Name(name)) => name,
    };
    let mut last = rules.proxy_surveyed.lock().await;
    if last
        .as_ref()
        .is_none_or(|(time, _)| time.elapsed() >= FRESH)
    {
        let found = addresses(gateway, (Side::Host, rules.host_resolvers.clone()), name).await;
        let found = found.filter(|it| !it.is_empty());
        *last = (found.or(last.take().map(|(_, old)| old))).map(|it| (Instant::now(), it));
    }
    let (_, found) = last
        .as_ref()
        .ok_or("the proxy's name could not be looked up")?;
    Ok(found.clone())
}

async fn addresses(
    gateway: &Gateway,
    resolvers: (Side, Vec<IpAddr>),
    name: &Name,
) -> Option<Vec<IpAddr>> {
    let ask = |kind| upstream::ask(&gateway.sockets, resolvers.clone(), name, kind, || true);
    let (v4, v6) = tokio::join!(ask(TYPE::A), ask(TYPE::AAAA));
    Some(v4?.1.iter().chain(&v6?.1).filter_map(address_in).collect())
}
