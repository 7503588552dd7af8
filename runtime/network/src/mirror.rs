//! The guest's side: a container's namespace, kept like the host's.
//!
//! Only what has changed on the host is touched, so what a workload sets up itself stays.

use std::collections::BTreeMap;
use std::os::fd::AsFd;

use runtier_container::namespaces::Namespace;
use runtier_container::{Context, Result};

use crate::entry::{Entry, Kind};
use crate::netlink::Netlink;
use crate::netlink::link::Link;
use crate::sysctl::Sysctls;
use crate::{LO, Loopback, Topology, tap};

/// The virtio device, which stays in the agent's namespace, out of the container's sight.
const TRUNK: &str = "eth0";
const TRUNK_MTU: u32 = 65535;

pub struct Mirror {
    outer: Netlink,
    trunk: u32,
    namespace: Namespace,
    inner: Netlink,
    sysctls: Sysctls,
    /// The sysctls of the new namespace, until the host's are known.
    at_first: BTreeMap<String, String>,
    built: Topology,
    /// The guest's index for each of the host's.
    indexes: BTreeMap<u32, u32>,
}

impl Mirror {
    /// The caller is in the trunk's namespace, and visits the container's in each call.
    pub fn open(namespace: Namespace) -> Result<(Self, Loopback)> {
        let open_netlink = || Netlink::open().action("open a netlink socket");
        let sysctls = Sysctls::open().action("open /proc/sys/net")?;
        let (inner, loopback, at_first) = namespace.visit(|| {
            let inner = open_netlink()?;
            let loopback = Loopback::open(&inner, None, None)?;
            Ok((inner, loopback, sysctls.of_namespace()))
        })?;
        let outer = open_netlink()?;
        let trunk = outer.index_of(TRUNK).or_else(|_| outer.index_of(tap::NAME));
        let trunk = trunk.action("find the virtio-net device")?;
        // A new link's name must be free here too, and no link of the host's has the tap's.
        (outer.rename(trunk, tap::NAME))
            .and_then(|()| outer.set_mtu(trunk, TRUNK_MTU))
            .and_then(|()| outer.set_up_bare(trunk))
            .action("bring up the virtio-net device")?;
        let mirror = Self {
            outer,
            trunk,
            namespace,
            inner,
            sysctls,
            at_first,
            built: Topology::default(),
            indexes: BTreeMap::from([(LO, LO)]),
        };
        Ok((mirror, loopback))
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// After a failure, the next call tries what is missing again.
    pub fn follow(&mut self, wanted: Topology) -> Result<()> {
        self.remove_all_but(&wanted);
        // Only up to the first difference, since to set one may change others.
        let at_first = std::mem::take(&mut self.at_first).into_iter();
        let is_right =
            |it: &(String, String)| wanted.sysctls.get(&it.0).is_none_or(|now| *now == it.1);
        self.built.sysctls.extend(at_first.take_while(is_right));
        self.inside(|| self.sysctls.follow(&self.built.sysctls, &wanted.sysctls))?;
        self.built.sysctls = wanted.sysctls;
        // One link that cannot be made must not keep the others from their addresses.
        let links = wanted.links.into_iter();
        let outcomes: Vec<_> = links.map(|(vlan, link)| self.build(vlan, link)).collect();
        for entry in wanted.entries {
            if self.built.entries.contains(&entry) {
                continue;
            }
            match entry.add(&self.inner, |index| self.index_of(index)) {
                Ok(()) => self.built.entries.push(entry),
                Err(error) => {
                    log::warn!("copy one of the host's entries ({:?}): {error}", entry.kind)
                }
            }
        }
        outcomes.into_iter().collect()
    }

    /// The workload may have removed any of these already.
    fn remove_all_but(&mut self, wanted: &Topology) {
        // The kernel drops a link's routes with its address, so these links' entries are added anew.
        let mut disturbed = Vec::new();
        for entry in self.built.entries.iter().rev() {
            if !wanted.entries.contains(entry) {
                let _ = entry.remove(&self.inner, |index| self.index_of(index));
                disturbed.extend(entry.links.iter().filter(|_| entry.kind == Kind::Address));
            }
        }
        let gone = |vlan: &u16, link: &mut Link| {
            // A restored guest has a new supervisor, which numbers its VLANs afresh.
            !(wanted.links.get(vlan)).is_some_and(|now| {
                now.is_same_device(link) && now.resolves_neighbours == link.resolves_neighbours
            })
        };
        for (_, link) in self.built.links.extract_if(.., gone) {
            if let Some(index) = self.indexes.remove(&link.index) {
                let _ = self.inner.remove_link(index);
            }
            disturbed.push(link.index);
        }
        let is_disturbed = |entry: &Entry| entry.links.iter().any(|it| disturbed.contains(it));
        (self.built.entries).retain(|entry| wanted.entries.contains(entry) && !is_disturbed(entry));
    }

    fn build(&mut self, vlan: u16, link: Link) -> Result<()> {
        let action = || format!("set up {} in the guest", link.name);
        let known = self.built.links.get(&vlan);
        if known.is_none() {
            let index = (self.outer)
                .add_vlan(self.trunk, vlan, &link, self.namespace.as_fd())
                .and_then(|()| self.inner.index_of(&link.name))
                .with_action(action)?;
            self.indexes.insert(link.index, index);
        }
        let (index, none) = (self.index_of(link.index), BTreeMap::new());
        let before = known.map_or(&none, |known| &known.sysctls);
        self.inside(|| self.sysctls.follow(before, &link.sysctls))?;
        let outcome = match known {
            None => self.inner.set_up_bare(index),
            Some(known) if known.mtu != link.mtu => self.inner.set_mtu(index, link.mtu),
            Some(_) => Ok(()),
        };
        let outcome = outcome.with_action(action);
        self.built.links.insert(vlan, link);
        outcome
    }

    /// No link has the highest index, so an entry for one that could not be made fails.
    fn index_of(&self, hosts: u32) -> u32 {
        let found = self.indexes.get(&hosts).copied();
        found.unwrap_or(i32::MAX.cast_unsigned())
    }

    pub fn inside(&self, work: impl FnOnce()) -> Result<()> {
        self.namespace.visit(|| {
            work();
            Ok(())
        })
    }
}
