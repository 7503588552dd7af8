//! A policy from an audit log. The sandbox chose what is in that, so only valid names and addresses count.

mod requests;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use anyhow::{Context, Result};
use runtier_policy::{Name, is_public, stand_in};
use runtier_runtime::{PolicyFile, audit_log_of};
use toml_edit::{Array, DocumentMut, Item, Table, Value, value};

use crate::commands::audit_logs::{self, Record, each_record};
use crate::globals::Globals;
use crate::output::print;
use requests::Requests;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Host {
    Name(Name),
    Address(std::net::IpAddr),
}

/// Each `bool` says whether it was ever allowed.
#[derive(Default)]
struct Seen {
    tenant: Option<String>,
    policy: Option<String>,
    /// The container whose log has the traffic, if it is another.
    network: Option<String>,
    connections: BTreeMap<(Host, u16), bool>,
    lookups: BTreeMap<Name, bool>,
    /// The hosts that each variable's secret went to.
    secrets: BTreeMap<String, BTreeSet<Name>>,
    /// The names that led to a private address.
    private: BTreeSet<Name>,
    requests: BTreeMap<Name, Requests>,
    has_other_protocols: bool,
}

pub fn run(word: &str, globals: &Globals) -> Result<i32> {
    let (config, mut seen) = (globals.config()?, Seen::default());
    each_record(&audit_logs::find(word, globals)?.path, |it| seen.add(it))?;
    if let Some(owner) = seen.network.take() {
        each_record(&audit_log_of(&owner, &config)?, |it| seen.add(it))?;
    }
    let name = seen
        .policy
        .as_ref()
        .context("the container has had no policy, so its traffic is not in its log")?;
    let earlier = PolicyFile::named(name, &config).context("read the policy that it had")?;
    let earlier = earlier
        .texts()
        .map(|it| String::from_utf8_lossy(it).parse());
    let earlier = earlier.collect::<Result<Vec<_>, _>>()?;
    if seen.has_other_protocols {
        log::warn!("it also tried other protocols than TCP, which no policy allows");
    }
    print(seen.policy_like(&earlier).to_string().trim_end())
}

impl Seen {
    fn add(&mut self, record: Record) {
        let is_allowed = record.decision.as_ref().is_some_and(|it| it == "allowed");
        let name = record.name.as_deref().and_then(Name::parse);
        self.policy = record.policy.clone().or(self.policy.take());
        match record.event.as_str() {
            "create" => (self.tenant, self.network) = (record.tenant, record.network),
            // One with no address may be a name that does not exist.
            "dns" if !is_allowed || !record.addresses.is_empty() => {
                let is_private = |name: &Name| {
                    let mut addresses = record.addresses.iter();
                    record.reason.contains("private address")
                        || addresses.any(|it| !is_public(*it) && *it != stand_in(name))
                };
                self.private.extend(name.clone().filter(is_private));
                name.into_iter()
                    .for_each(|it| *self.lookups.entry(it).or_default() |= is_allowed);
            }
            "connection" => match record.destination.parse::<SocketAddr>() {
                Ok(to) if record.protocol == "tcp" && to.port() != 0 => {
                    let host = name.map_or(Host::Address(to.ip()), Host::Name);
                    *self.connections.entry((host, to.port())).or_default() |= is_allowed;
                }
                _ => self.has_other_protocols = true,
            },
            "request" => {
                if let Some(host) = Name::parse(&record.host) {
                    self.requests.entry(host).or_default().add(record);
                }
            }
            "secret" => {
                (self.secrets.entry(record.env).or_default()).extend(Name::parse(&record.host))
            }
            _ => {}
        }
    }

    /// With the secrets that were used, and the terms for TLS and DNS, as the `earlier` files have them.
    fn policy_like(&self, earlier: &[DocumentMut]) -> DocumentMut {
        let mut policy = DocumentMut::new();
        policy["version"] = value(1);
        if let Some(tenant) = &self.tenant {
            policy["tenants"] = value(Array::from_iter([tenant]));
        }
        policy["egress"] = Table::new().into();
        policy["egress"]["allow"] = value(commented(self.rules()));
        if !self.private.is_empty() {
            policy["egress"]["private"] =
                value(Array::from_iter(self.private.iter().map(Name::as_str)));
        }
        for (table, key) in [
            ("egress", "resolvers"),
            ("tls", "roots"),
            ("tls", "allow_encrypted_hello"),
        ] {
            let found: Vec<_> = earlier
                .iter()
                .filter_map(|it| it.get(table)?.get(key))
                .collect();
            let entries = found
                .iter()
                .filter_map(|it| it.as_array())
                .flatten()
                .filter_map(Value::as_str);
            let merged = match Array::from_iter(entries) {
                _ if found.iter().any(|it| it.as_bool() == Some(true)) => value(true),
                list if list.is_empty() => continue,
                list => value(list),
            };
            policy.entry(table).or_insert(Table::new().into())[key] = merged;
        }
        let requests = self
            .requests
            .iter()
            .flat_map(|(host, seen)| seen.rules(host));
        policy["request"] = Item::ArrayOfTables(requests.collect());
        let secrets =
            (earlier.iter()).filter_map(|it| it.get("secret")?.clone().into_array_of_tables().ok());
        let narrowed = |secret: Table| {
            let hosts = self.secrets.get(secret["env"].as_str()?)?;
            let mut secret = Table::from_iter(secret);
            secret["hosts"] = value(Array::from_iter(hosts.iter().map(Name::as_str)));
            Some(secret)
        };
        policy["secret"] = Item::ArrayOfTables(secrets.flatten().filter_map(narrowed).collect());
        policy
    }

    /// Each with a remark.
    fn rules(&self) -> Vec<(String, &'static str)> {
        let connected = self.connections.iter().map(|((host, port), &is_allowed)| {
            let rule = match host {
                Host::Name(name) => format!("{name}:{port}"),
                Host::Address(address) => SocketAddr::new(*address, *port).to_string(),
            };
            (rule, if is_allowed { "" } else { "was refused" })
        });
        let is_connected = |name: &Name| {
            let all_ports = (Host::Name(name.clone()), 0)..=(Host::Name(name.clone()), u16::MAX);
            self.connections.range(all_ports).next().is_some()
        };
        // A resolver first tries a name with each of its search domains.
        let is_searched = |name: &str| {
            let mut starts = name
                .match_indices('.')
                .flat_map(|(end, _)| Name::parse(&name[..end]));
            starts.any(|it| self.lookups.contains_key(&it))
        };
        let looked_up = self.lookups.iter().filter(|(name, is_allowed)| {
            !is_connected(name) && (**is_allowed || !is_searched(name.as_str()))
        });
        let guessed = looked_up.map(|(name, &is_allowed)| {
            let remark = if is_allowed {
                "was only looked up, so the port is a guess"
            } else {
                "was refused at its lookup, so the port is a guess"
            };
            (format!("{name}:443"), remark)
        });
        connected.chain(guessed).collect()
    }
}

/// One entry on each line, with its remark after it.
fn commented(entries: Vec<(String, &str)>) -> Array {
    let (mut list, mut after) = (Array::new(), String::new());
    for (entry, remark) in entries {
        list.push_formatted(Value::from(entry).decorated(format!("{after}\n    "), ""));
        after = if remark.is_empty() {
            String::new()
        } else {
            format!(" # {remark}")
        };
    }
    if !list.is_empty() {
        list.set_trailing_comma(true);
        list.set_trailing(after + "\n");
    }
    list
}
