//! Addresses, routes, rules and fixed neighbours. They cross as the kernel's own messages, less
//! what changes by itself, so that two of them are the same entry when their bytes are.

use std::io;
use std::net::IpAddr;

use netlink_packet_core::{NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE, Parseable};
use netlink_packet_route::AddressFamily::{self, Inet, Inet6};
use netlink_packet_route::address::{
    AddressAttribute, AddressFlags, AddressHeader, AddressHeaderFlags, AddressMessage,
};
use netlink_packet_route::neighbour::{
    NeighbourAttribute, NeighbourHeader, NeighbourMessage, NeighbourState,
};
use netlink_packet_route::route::{
    RouteAddress, RouteAttribute, RouteFlags, RouteHeader, RouteMessage, RouteNextHopFlags,
    RouteProtocol, RouteType,
};
use netlink_packet_route::rule::{RuleAttribute, RuleFlags, RuleHeader, RuleMessage};
use serde::{Deserialize, Serialize};

use crate::netlink::link::Subnet;
use crate::netlink::{Netlink, bytes_of};

/// In the order in which they depend on each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    Address,
    Neighbour,
    DirectRoute,
    Route,
    Rule,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    /// The host's indexes of the links that it names.
    pub links: Vec<u32>,
    body: Vec<u8>,
}

impl Entry {
    /// All those of the socket's namespace, in an order in which they can be added.
    pub fn all(netlink: &Netlink) -> io::Result<Vec<Self>> {
        let mut all = Self::addresses(netlink)?;
        let mut take = |bodies: Vec<Vec<u8>>, read: fn(&[u8]) -> Option<Self>| {
            all.extend(bodies.iter().filter_map(|body| read(body)));
        };
        let neighbours = netlink.dump(libc::RTM_GETNEIGH, &NeighbourHeader::default())?;
        take(neighbours, |body| Self::neighbour(parse_neighbour(body)?));
        let routes = netlink.dump(libc::RTM_GETROUTE, &RouteHeader::default())?;
        take(routes, |body| Self::route(parse_route(body)?));
        // A kernel without policy routing has no rules to list.
        let rules = netlink.dump(libc::RTM_GETRULE, &RuleHeader::default());
        match rules {
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EOPNOTSUPP | libc::EAFNOSUPPORT)
                ) => {}
            other => take(other?, Self::rule),
        }
        all.sort_by_key(|entry| entry.kind);
        Ok(all)
    }

    pub fn addresses(netlink: &Netlink) -> io::Result<Vec<Self>> {
        let bodies = netlink.dump(libc::RTM_GETADDR, &AddressHeader::default())?;
        let read = |body: &Vec<u8>| Self::address(parse_address(body)?);
        Ok(bodies.iter().filter_map(read).collect())
    }

    /// `index_of` gives the guest's link for one of the host's.
    pub fn add(&self, netlink: &Netlink, index_of: impl Fn(u32) -> u32) -> io::Result<()> {
        let (request, flags) = match self.kind {
            Kind::Address => (libc::RTM_NEWADDR, NLM_F_EXCL),
            Kind::Neighbour => (libc::RTM_NEWNEIGH, NLM_F_REPLACE),
            Kind::DirectRoute | Kind::Route => (libc::RTM_NEWROUTE, 0),
            Kind::Rule => (libc::RTM_NEWRULE, NLM_F_EXCL),
        };
        match netlink.change(request, NLM_F_CREATE | flags, &self.renumbered(index_of)?) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            other => other,
        }
    }

    pub fn remove(&self, netlink: &Netlink, index_of: impl Fn(u32) -> u32) -> io::Result<()> {
        let request = match self.kind {
            Kind::Address => libc::RTM_DELADDR,
            Kind::Neighbour => libc::RTM_DELNEIGH,
            Kind::DirectRoute | Kind::Route => libc::RTM_DELROUTE,
            Kind::Rule => libc::RTM_DELRULE,
        };
        netlink.change(request, 0, &self.renumbered(index_of)?)
    }

    /// The address that it gives to an interface, if it is such an entry.
    pub fn own_subnet(&self) -> Option<Subnet> {
        let address = parse_address(&self.body).filter(|_| self.kind == Kind::Address)?;
        // With a peer, that comes as `Address`, and this end as `Local`.
        let candidates = address.attributes.iter().filter_map(|one| match one {
            AddressAttribute::Local(ip) => Some((0, *ip)),
            AddressAttribute::Address(ip) => Some((1, *ip)),
            _ => None,
        });
        (candidates.min()).map(|(_, ip)| Subnet(ip, address.header.prefix_len))
    }

    /// Where it leads and through which gateway, if it is an ordinary route.
    pub fn path(&self) -> Option<(Subnet, Option<IpAddr>)> {
        let is_route = matches!(self.kind, Kind::DirectRoute | Kind::Route);
        let route = parse_route(&self.body).filter(|_| is_route)?;
        let ip = |address: &RouteAddress| match address {
            RouteAddress::Inet(ip) => Some(IpAddr::from(*ip)),
            RouteAddress::Inet6(ip) => Some(IpAddr::from(*ip)),
            _ => None,
        };
        let (mut to, mut gateway) = match route.header.address_family {
            Inet => (IpAddr::from([0; 4]), None),
            _ => (IpAddr::from([0_u8; 16]), None),
        };
        for attribute in &route.attributes {
            match attribute {
                RouteAttribute::Destination(address) => to = ip(address)?,
                RouteAttribute::Gateway(address) => gateway = ip(address),
                _ => {}
            }
        }
        let to = Subnet(to, route.header.destination_prefix_length);
        (route.header.kind == RouteType::Unicast).then_some((to, gateway))
    }

    /// Whether it is a default route, or one of the two halves that a VPN overrides that with.
    pub fn is_default_route(&self) -> bool {
        matches!(self.kind, Kind::DirectRoute | Kind::Route)
            && parse_route(&self.body).is_some_and(|it| it.header.destination_prefix_length <= 1)
    }

    fn renumbered(&self, index_of: impl Fn(u32) -> u32) -> io::Result<Vec<u8>> {
        let renumber = |index: &mut u32| *index = index_of(*index);
        let body = match self.kind {
            Kind::Address => parse_address(&self.body).map(|mut address| {
                renumber(&mut address.header.index);
                bytes_of(&address)
            }),
            Kind::Neighbour => parse_neighbour(&self.body).map(|mut neighbour| {
                renumber(&mut neighbour.header.ifindex);
                bytes_of(&neighbour)
            }),
            Kind::DirectRoute | Kind::Route => parse_route(&self.body).map(|mut route| {
                links_of(&mut route).into_iter().for_each(renumber);
                bytes_of(&route)
            }),
            Kind::Rule => Some(self.body.clone()),
        };
        body.ok_or(io::ErrorKind::InvalidData.into())
    }

    fn address(mut address: AddressMessage) -> Option<Self> {
        use AddressAttribute::{Address, Broadcast, Flags, Label, Local};
        let attributes = &mut address.attributes;
        attributes.retain(|one| matches!(one, Address(_) | Local(_) | Broadcast(_) | Label(_)));
        let comes_with_lo = |one: &AddressAttribute| match one {
            Address(ip) => ["127.0.0.1", "::1"].contains(&ip.to_string().as_str()),
            _ => false,
        };
        if attributes.iter().any(comes_with_lo) {
            return None;
        }
        // The host has checked for duplicates. A plugin may have removed the route to the subnet.
        attributes.push(Flags(AddressFlags::Nodad | AddressFlags::Noprefixroute));
        address.header.flags = AddressHeaderFlags::empty();
        is_ip(address.header.family).then(|| Self {
            kind: Kind::Address,
            links: vec![address.header.index],
            body: bytes_of(&address),
        })
    }

    fn neighbour(mut neighbour: NeighbourMessage) -> Option<Self> {
        use NeighbourAttribute::{Destination, LinkLayerAddress};
        let attributes = &mut neighbour.attributes;
        attributes.retain(|one| matches!(one, Destination(_) | LinkLayerAddress(_)));
        let header = &neighbour.header;
        (is_ip(header.family) && header.state == NeighbourState::Permanent).then(|| Self {
            kind: Kind::Neighbour,
            links: vec![header.ifindex],
            body: bytes_of(&neighbour),
        })
    }

    fn route(mut route: RouteMessage) -> Option<Self> {
        use RouteAttribute::{CacheInfo, Expires, Gateway, MultiPath, NhId, Other, Via};
        let header = &mut route.header;
        let comes_with_address =
            header.table == libc::RT_TABLE_LOCAL && header.protocol == RouteProtocol::Kernel;
        let is_cached = header.flags.contains(RouteFlags::Cloned);
        if !is_ip(header.address_family) || comes_with_address || is_cached {
            return None;
        }
        header.flags &= RouteFlags::Onlink;
        let attributes = &mut route.attributes;
        // The kernel spells a next-hop object out beside its ID, which the guest does not have.
        attributes.retain(|one| !matches!(one, CacheInfo(_) | Expires(_) | NhId(_) | Other(_)));
        let mut kind = Kind::DirectRoute;
        for attribute in attributes {
            if let Gateway(_) | Via(_) | MultiPath(_) = attribute {
                kind = Kind::Route;
            }
            if let MultiPath(hops) = attribute {
                (hops.iter_mut()).for_each(|hop| hop.flags &= RouteNextHopFlags::Onlink);
            }
        }
        let links = links_of(&mut route).into_iter().map(|index| *index);
        Some(Self {
            kind,
            links: links.collect(),
            body: bytes_of(&route),
        })
    }

    fn rule(body: &[u8]) -> Option<Self> {
        let mut rule = RuleMessage::parse(body).ok()?;
        rule.header.flags &= RuleFlags::Invert;
        let built_in = RuleAttribute::Protocol(RouteProtocol::Kernel);
        (is_ip(rule.header.family) && !rule.attributes.contains(&built_in)).then(|| Self {
            kind: Kind::Rule,
            links: Vec::new(),
            body: bytes_of(&rule),
        })
    }
}

fn is_ip(family: AddressFamily) -> bool {
    matches!(family, Inet | Inet6)
}

fn links_of(route: &mut RouteMessage) -> Vec<&mut u32> {
    let mut links = Vec::new();
    for attribute in &mut route.attributes {
        match attribute {
            RouteAttribute::Oif(index) => links.push(index),
            RouteAttribute::MultiPath(hops) => {
                links.extend(hops.iter_mut().map(|hop| &mut hop.interface_index));
            }
            _ => {}
        }
    }
    links
}

fn parse_address(body: &[u8]) -> Option<AddressMessage> {
    AddressMessage::parse(body).ok()
}

fn parse_neighbour(body: &[u8]) -> Option<NeighbourMessage> {
    NeighbourMessage::parse(body).ok()
}

fn parse_route(body: &[u8]) -> Option<RouteMessage> {
    RouteMessage::parse(body).ok()
}
