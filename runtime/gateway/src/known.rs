//! The addresses that allowed names have resolved to, and the firewall's openings for them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::fs::File;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::FileExt;

use runtier_network::firewall::{Endpoints, Firewall};
use runtier_policy::{Name, Policy, Ports};

use crate::delivery::read;
use runtier_gateway_protocol::{opening, ranges_of};

/// Pairs of a name and an address. Past it, the older half is forgotten.
const MAX_PAIRS: usize = 4096;

/// A time to live is not kept: clients hold on to an address for longer.
pub struct Known {
    firewall: Firewall,
    endpoints: Endpoints,
    /// With when each was last given out, by `answers`.
    names: BTreeMap<IpAddr, BTreeMap<Name, u64>>,
    pairs: usize,
    answers: u64,
    opened: HashSet<(IpAddr, Ports)>,
    /// A line for each pair, for the next worker: clients do not look a name up again.
    saved: File,
    saved_length: u64,
}

impl Known {
    pub fn new(firewall: Firewall, endpoints: Endpoints, saved: File) -> Self {
        Self {
            firewall,
            endpoints,
            names: BTreeMap::new(),
            pairs: 0,
            answers: 0,
            opened: HashSet::new(),
            saved,
            saved_length: 0,
        }
    }

    /// Goes on from where the last worker died.
    pub fn recall(&mut self, policy: &Policy) -> io::Result<()> {
        let pair = |line: &str| {
            let (address, name) = line.strip_suffix('\n')?.split_once(' ')?;
            Some((address.parse().ok()?, Name::parse(name)?))
        };
        let text = String::from_utf8_lossy(&read(&self.saved)?).into_owned();
        for (address, name) in text.split_inclusive('\n').filter_map(pair) {
            self.insert(address, name);
        }
        self.save_all()?;
        self.reopen(policy)
    }

    /// Those that have all of these names, the latest answer first.
    pub fn addresses_of(&self, wanted: &BTreeSet<Name>) -> Vec<IpAddr> {
        let mut found: Vec<_> = (self.names.iter())
            .filter(|(_, names)| wanted.iter().all(|name| names.contains_key(name)))
            .filter_map(|(address, names)| Some((names[wanted.first()?], *address)))
            .collect();
        found.sort_unstable();
        found.iter().rev().map(|(_, address)| *address).collect()
    }

    /// Those under which `policy` lets the sandbox go there.
    pub fn names_for(&self, destination: SocketAddr, policy: &Policy) -> BTreeSet<Name> {
        let names = self.names.get(&destination.ip()).into_iter().flatten();
        let allowed = names.filter(|(name, _)| policy.allows_by_name(name, destination));
        allowed.map(|(name, _)| name.clone()).collect()
    }

    /// Whether it has been given out for a host with request rules.
    pub fn has_ruled_host_at(&self, address: IpAddr, policy: &Policy) -> bool {
        let mut names = self.names.get(&address).into_iter().flatten();
        names.any(|(name, _)| policy.has_request_rules(name))
    }

    pub fn learn(&mut self, name: &Name, addresses: &[IpAddr], policy: &Policy) -> io::Result<()> {
        for address in addresses {
            if self.insert(*address, name.clone()) {
                self.save(&line(*address, name))?;
            }
        }
        if self.pairs > MAX_PAIRS {
            self.forget_older_half();
            self.save_all()?;
            return self.reopen(policy);
        }
        let wanted = addresses.iter().flat_map(|to| ways(name, *to, policy));
        let new: HashSet<_> = wanted.filter(|way| !self.opened.contains(way)).collect();
        if !new.is_empty() {
            let openings = new.iter().map(|&(to, ports)| opening(to, to, ports));
            self.firewall.add(&self.endpoints, openings)?;
            self.opened.extend(new);
        }
        Ok(())
    }

    /// Leaves open only what `policy` allows.
    pub fn reopen(&mut self, policy: &Policy) -> io::Result<()> {
        let wanted: HashSet<_> = (self.names.iter())
            .flat_map(|(to, names)| names.keys().flat_map(|name| ways(name, *to, policy)))
            .collect();
        let openings = wanted.iter().map(|&(to, ports)| opening(to, to, ports));
        (self.firewall).replace(&self.endpoints, ranges_of(policy).chain(openings))?;
        self.opened = wanted;
        Ok(())
    }

    /// Whether it is new.
    fn insert(&mut self, address: IpAddr, name: Name) -> bool {
        self.answers += 1;
        let names = self.names.entry(address).or_default();
        let is_new = names.insert(name, self.answers).is_none();
        self.pairs += usize::from(is_new);
        is_new
    }

    fn save(&mut self, lines: &str) -> io::Result<()> {
        (self.saved).write_all_at(lines.as_bytes(), self.saved_length)?;
        self.saved_length += lines.len() as u64;
        Ok(())
    }

    fn save_all(&mut self) -> io::Result<()> {
        let lines: String = (self.names.iter())
            .flat_map(|(address, names)| names.keys().map(|name| line(*address, name)))
            .collect();
        self.saved.set_len(0)?;
        self.saved_length = 0;
        self.save(&lines)
    }

    fn forget_older_half(&mut self) {
        let mut times: Vec<u64> =
            (self.names.values().flat_map(BTreeMap::values).copied()).collect();
        let middle = times.len() / 2;
        let (_, oldest_kept, newer) = times.select_nth_unstable(middle);
        self.pairs = newer.len() + 1;
        self.names.retain(|_, names| {
            names.retain(|_, time| time >= oldest_kept);
            !names.is_empty()
        });
    }
}

fn line(address: IpAddr, name: &Name) -> String {
    format!("{address} {name}\n")
}

/// A private address is open as far as its range is, unless its name may be private.
fn ways(name: &Name, to: IpAddr, policy: &Policy) -> impl Iterator<Item = (IpAddr, Ports)> {
    let is_open = policy.may_be_at(name, to);
    let ports = policy.ports_of(name).filter(move |_| is_open);
    ports.map(move |ports| (to, ports))
}
