//! The addresses that allowed names have resolved to, and the firewall's openings for them.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io;
use std::net::{IpAddr, SocketAddr};

use runtier_network::firewall::{Doors, Firewall};
use runtier_policy::{Name, Policy, Ports};

use crate::orders::{opening, ranges_of};

/// Pairs of a name and an address. Past it, the older half is forgotten.
const MAX_PAIRS: usize = 4096;

/// A time to live is not kept: clients hold on to an address for longer.
pub struct Known {
    firewall: Firewall,
    doors: Doors,
    /// With when each was last given out, by `answers`.
    names: BTreeMap<IpAddr, BTreeMap<Name, u64>>,
    pairs: usize,
    answers: u64,
    opened: HashSet<(IpAddr, Ports)>,
}

impl Known {
    pub fn new(firewall: Firewall, doors: Doors) -> Self {
        Self {
            firewall,
            doors,
            names: BTreeMap::new(),
            pairs: 0,
            answers: 0,
            opened: HashSet::new(),
        }
    }

    /// Those under which `policy` lets the sandbox go there.
    pub fn names_for(&self, destination: SocketAddr, policy: &Policy) -> BTreeSet<Name> {
        let names = self.names.get(&destination.ip()).into_iter().flatten();
        let allowed = names.filter(|(name, _)| policy.allows_by_name(name, destination));
        allowed.map(|(name, _)| name.clone()).collect()
    }

    pub fn learn(&mut self, name: &Name, addresses: &[IpAddr], policy: &Policy) -> io::Result<()> {
        for address in addresses {
            self.answers += 1;
            let names = self.names.entry(*address).or_default();
            self.pairs += usize::from(names.insert(name.clone(), self.answers).is_none());
        }
        if self.pairs > MAX_PAIRS {
            self.forget_older_half();
            return self.reopen(policy);
        }
        let wanted = addresses.iter().flat_map(|to| ways(name, *to, policy));
        let new: HashSet<_> = wanted.filter(|way| !self.opened.contains(way)).collect();
        if !new.is_empty() {
            let openings = new.iter().map(|&(to, ports)| opening(to, to, ports));
            self.firewall.add(&self.doors, openings)?;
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
        (self.firewall).replace(&self.doors, ranges_of(policy).chain(openings))?;
        self.opened = wanted;
        Ok(())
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

/// A private address is open as far as its range is, and no further.
fn ways(name: &Name, to: IpAddr, policy: &Policy) -> impl Iterator<Item = (IpAddr, Ports)> {
    let ports = policy
        .ports_of(name)
        .filter(move |_| runtier_policy::is_public(to));
    ports.map(move |ports| (to, ports))
}
