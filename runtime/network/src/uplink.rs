//! The host's side: the engine's namespace, which is described and tapped but otherwise left as it is.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Seek};
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};

use runtier_container::bpf::InterfaceMap;
use runtier_container::{Context, Error, Result};
use rustix::io::Errno;

use crate::entry::Entry;
use crate::firewall::ForeignRules;
use crate::netlink::Netlink;
use crate::netlink::link::{Interface, Link};
use crate::netlink::tc::Direction;
use crate::resolver::RESOLVER;
use crate::steering::{Flows, Identity, Layer};
use crate::sysctl::Sysctls;
use crate::{LO, Loopback, Topology, access_port, steering, tap};

const MAX_LINKS: u32 = 255;
const VLANS: u16 = 4094;

/// What the guest may send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Restraint {
    None,
    /// Anything, from the namespace's own addresses.
    OwnSources,
    /// What the namespace's [firewall](crate::firewall) allows. That must be in place first.
    Policy,
}

pub struct Uplink {
    /// For messages.
    tier: &'static str,
    layer: Layer,
    /// The namespace's UDP sockets, for a guest that has to know of a resolver.
    sockets: Option<File>,
    netlink: Netlink,
    sysctls: Sysctls,
    foreign_rules: ForeignRules,
    map: InterfaceMap,
    tap: u32,
    links: BTreeMap<u16, Link>,
    last_vlan: u16,
    /// What the guest is held to, unless it may use any source.
    identity: Option<Identity>,
    flows: Option<Flows>,
    /// Links that cannot be mirrored, and have been warned of.
    passed_over: BTreeSet<u32>,
}

impl Uplink {
    /// Takes the caller's namespace, and returns the tap for the guest. No path is needed afterwards.
    pub fn open(
        tier: &'static str,
        layer: Layer,
        restraint: Restraint,
    ) -> Result<(Self, Loopback, OwnedFd)> {
        let tap_end = match tap::create().action("create a tap through /dev/net/tun") {
            Err(error) if error.is(Errno::BUSY) => Err(Error::Refused(format!(
                "the {tier} tier cannot provide a network namespace that another guest is using"
            ))),
            other => other,
        }?;
        let netlink = Netlink::open().action("open a netlink socket")?;
        let tap = netlink.index_of(tap::NAME).action("find the tap")?;
        let map = InterfaceMap::new(MAX_LINKS + 1).action("create an eBPF map")?;
        let identity = (restraint == Restraint::OwnSources).then(Identity::default);
        let flows = (restraint == Restraint::Policy).then(Flows::new);
        let flows = flows.transpose().action("create an eBPF map")?;
        let outbound = match &flows {
            Some(flows) => flows.outbound(&map),
            None => steering::outbound(&map, layer, identity.as_ref()),
        };
        outbound
            .and_then(|program| netlink.attach(tap, Direction::In, program.as_fd()))
            .and_then(|()| map.insert(steering::TAP, tap))
            .and_then(|()| netlink.set_up_bare(tap))
            .action("attach a tc program to the tap")?;
        let loopback = Loopback::open(&netlink, Some(&map), flows.as_ref())?;
        let sockets = (layer == Layer::Ip).then(|| File::open("/proc/thread-self/net/udp"));
        let uplink = Self {
            tier,
            layer,
            sockets: sockets.transpose().action("list the UDP sockets")?,
            netlink,
            sysctls: Sysctls::open().action("open /proc/sys/net")?,
            foreign_rules: ForeignRules::open().action("open the namespace's firewall")?,
            map,
            tap,
            links: BTreeMap::new(),
            last_vlan: 0,
            identity,
            flows,
            passed_over: BTreeSet::new(),
        };
        Ok((uplink, loopback, tap_end))
    }

    /// Describes the namespace as it is now, and connects the links that are new.
    pub fn survey(&mut self) -> Result<Topology> {
        let interfaces = self.netlink.interfaces().action("list the interfaces")?;
        // An engine moves a link in, names it and gives it its MAC address before it brings it up.
        let tap = self.tap;
        let in_use = |found: &Interface| {
            let is_ours =
                [LO, tap].contains(&found.link.index) || found.link.name == access_port::NAME;
            found.is_up && !found.has_master && !is_ours
        };
        let in_use = interfaces.into_iter().filter(in_use);
        let (mut usable, others): (Vec<_>, Vec<_>) = in_use.partition(|found| found.is_ethernet);
        let mut entries = Entry::all(&self.netlink).action("list the addresses and routes")?;
        let mut adopted = self.check_nothing_is_bypassed(&others, &entries);
        if adopted.is_err() {
            // A guest that is running loses its links for as long as that lasts.
            usable.clear();
        }
        for Interface { link, .. } in others {
            if self.passed_over.insert(link.index) {
                log::warn!("the guest does not get {}: it is not Ethernet", link.name);
            }
        }

        let remains = |known: &Link| usable.iter().any(|found| found.link.is_same_device(known));
        for (vlan, link) in self.links.extract_if(.., |_, link| !remains(link)) {
            // Both are gone already if the link is.
            let _ = self.map.remove(vlan.into());
            let _ = self.netlink.detach(link.index, Direction::In);
        }
        let sysctls = self.sysctls.of_namespace();
        // One bad link must not leave the guest with the addresses that the namespace has given up.
        for Interface { mut link, .. } in usable {
            link.sysctls = self.sysctls.of_link(&link.name, &sysctls);
            adopted = adopted.and(self.adopt(link));
        }

        let is_known =
            |index: &u32| *index == LO || self.links.values().any(|it| it.index == *index);
        entries.retain(|entry| entry.links.iter().all(is_known));
        (self.follow_identity(&entries)).action("update the tc program of the tap")?;
        adopted?;
        let mut links = self.links.clone();
        if self.flows.is_some() {
            // Again each time, since a change to `all` reaches the tap too.
            tap::accept_guest(&self.netlink, &self.sysctls, self.tap)
                .action("lead the guest to the gateway")?;
            links
                .values_mut()
                .for_each(|link| link.resolves_neighbours = false);
        }
        Ok(Topology {
            links,
            entries,
            sysctls,
            has_resolver: self.has_resolver().action("list the UDP sockets")?,
        })
    }

    /// Leaves the namespace as it was. [`remove_filters`] would first have to make a tap, which is slow.
    pub fn close(&self) {
        for link in self.links.values() {
            let _ = self.netlink.detach(link.index, Direction::In);
        }
        let _ = self.netlink.detach(LO, Direction::Out);
        remove_own_links(&self.netlink);
    }

    /// Docker's has a random port, to which its firewall sends port 53.
    fn has_resolver(&self) -> io::Result<bool> {
        let (Some(mut sockets), IpAddr::V4(address)) = (self.sockets.as_ref(), RESOLVER.ip())
        else {
            return Ok(false);
        };
        sockets.rewind()?;
        let local = format!(": {:08X}:", u32::from_ne_bytes(address.octets()));
        Ok(io::read_to_string(sockets)?.contains(&local))
    }

    /// The guest's frames go straight to the Ethernet links, past the namespace's rules and tunnels.
    fn check_nothing_is_bypassed(&self, left_out: &[Interface], entries: &[Entry]) -> Result<()> {
        let is_tunnel = |it: &&Interface| {
            (entries.iter())
                .any(|entry| entry.links.contains(&it.link.index) && entry.is_default_route())
        };
        let table = self
            .foreign_rules
            .find()
            .action("read the namespace's firewall")?;
        let obstacle = match (table, left_out.iter().find(is_tunnel)) {
            (Some(table), _) => format!("has a firewall of its own, in the table {table:?}"),
            (_, Some(tunnel)) => format!("sends its traffic through {}", tunnel.link.name),
            _ => return Ok(()),
        };
        Err(Error::Refused(format!(
            "the {} tier cannot provide a network namespace that {obstacle}: a guest would bypass that",
            self.tier
        )))
    }

    fn adopt(&mut self, link: Link) -> Result<()> {
        if link.mac.iter().all(|byte| *byte == 0) {
            return Err(Error::Refused(format!(
                "the {} tier cannot provide {}, which has no MAC address: use veth, or netkit in L2 mode",
                self.tier, link.name
            )));
        }
        let known = (self.links.iter()).find(|known| known.1.is_same_device(&link));
        let vlan = match known {
            Some((vlan, _)) => *vlan,
            None => (self.connect(link.index))
                .with_action(|| format!("connect {} to the guest", link.name))?,
        };
        self.links.insert(vlan, link);
        Ok(())
    }

    fn follow_identity(&mut self, entries: &[Entry]) -> io::Result<()> {
        let macs = self
            .links
            .iter()
            .map(|(vlan, link)| (*vlan, link.mac.clone()));
        let now = Identity {
            macs: macs.collect(),
            addresses: entries
                .iter()
                .filter_map(|it| Some(it.own_subnet()?.0))
                .collect(),
        };
        if let Some(before) = self.identity.as_mut().filter(|before| **before != now) {
            let program = steering::outbound(&self.map, self.layer, Some(&now))?;
            self.netlink
                .attach(self.tap, Direction::In, program.as_fd())?;
            *before = now;
        }
        Ok(())
    }

    fn connect(&mut self, index: u32) -> io::Result<u16> {
        // In turn, so that a late frame for a link that has gone does not leave by its successor.
        let mut candidates = (self.last_vlan + 1..=VLANS).chain(1..=self.last_vlan);
        let free = candidates.find(|vlan| !self.links.contains_key(vlan));
        let vlan = free.expect("the map has fewer places than there are VLANs");
        self.last_vlan = vlan;
        let program = steering::inbound(&self.map, self.flows.as_ref(), self.tap, vlan)?;
        self.map.insert(vlan.into(), index)?;
        (self.netlink.attach(index, Direction::In, program.as_fd()))
            .inspect_err(|_| drop(self.map.remove(vlan.into())))?;
        Ok(vlan)
    }
}

/// Drops every frame from and to the guest in the caller's namespace, if there is one, for as long
/// as it lasts. Its supervisor has no part in that, and may be frozen.
pub fn cut_off_guest() -> io::Result<()> {
    let netlink = Netlink::open()?;
    let tap = match netlink.index_of(tap::NAME) {
        Err(error) if Errno::from_io_error(&error) == Some(Errno::NODEV) => return Ok(()),
        other => other?,
    };
    let program = steering::drop_all()?;
    ([Direction::In, Direction::Out].into_iter())
        .try_for_each(|way| netlink.attach_first(tap, way, program.as_fd()))
}

/// Removes the programs that a guest has left, idle, in the caller's namespace.
pub fn remove_filters() -> Result<()> {
    let netlink = Netlink::open().action("open a netlink socket")?;
    if !(netlink.has_filters(LO, Direction::Out)).action("list the tc filters")? {
        return Ok(());
    }
    // Holding the tap keeps the next guest out meanwhile. If one is here, the filters are its own.
    let _claim = match tap::create() {
        Err(error) if error.kind() == io::ErrorKind::ResourceBusy => return Ok(()),
        other => other.action("create a tap")?,
    };
    for Interface { link, .. } in netlink.interfaces().action("list the interfaces")? {
        let way = match link.index {
            LO => Direction::Out,
            _ => Direction::In,
        };
        // Most have none.
        let _ = netlink.detach(link.index, way);
    }
    remove_own_links(&netlink);
    Ok(())
}

/// The caller must hold the tap. Each would go by itself, but the access port only after a while.
fn remove_own_links(netlink: &Netlink) {
    let own = [tap::NAME, access_port::NAME].map(|name| netlink.index_of(name));
    let _ = netlink.remove_together(own.into_iter().flatten());
}
