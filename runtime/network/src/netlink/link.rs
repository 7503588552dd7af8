//! Network interfaces.

use std::collections::BTreeMap;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, BorrowedFd};

use libc::{RTM_DELLINK, RTM_GETLINK, RTM_NEWADDR, RTM_NEWLINK, RTM_NEWROUTE, RTM_SETLINK};
use netlink_packet_core::{Emitable, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REPLACE, NlasIterator};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{
    AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope,
};
use netlink_packet_route::link::{
    AfSpecInet6, AfSpecUnspec, In6AddrGenMode, InfoData, InfoKind, InfoVeth, InfoVlan,
    LinkAttribute, LinkFlags, LinkHeader, LinkInfo, LinkLayerType, LinkMessage,
};
use netlink_packet_route::route::{
    RouteAttribute, RouteHeader, RouteMessage, RouteScope, RouteType,
};
use serde::{Deserialize, Serialize};

use super::{Netlink, bytes_of};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// On the host, as the entries name it.
    pub index: u32,
    pub name: String,
    pub mac: Vec<u8>,
    pub mtu: u32,
    /// Some links, such as ipvlan's in L3 mode, do without ARP.
    pub resolves_neighbours: bool,
    /// Those that differ from what a new link gets.
    pub sysctls: BTreeMap<String, String>,
}

impl Link {
    pub fn is_same_device(&self, other: &Self) -> bool {
        (self.index, &self.name, &self.mac) == (other.index, &other.name, &other.mac)
    }
}

/// An address, and the length of its prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subnet(pub IpAddr, pub u8);

pub struct Interface {
    pub link: Link,
    pub is_up: bool,
    pub is_ethernet: bool,
    /// The port of a bridge or a bond, which speaks for it.
    pub has_master: bool,
}

impl Netlink {
    pub fn interfaces(&self) -> io::Result<Vec<Interface>> {
        let bodies = self.dump(RTM_GETLINK, &LinkHeader::default())?;
        Ok(bodies.iter().filter_map(|body| interface(body)).collect())
    }

    pub fn index_of(&self, name: &str) -> io::Result<u32> {
        let mut links = self.interfaces()?.into_iter().map(|found| found.link);
        let found = links.find(|link| link.name == name).map(|link| link.index);
        found.ok_or(rustix::io::Errno::NODEV.into())
    }

    /// Makes `link` as a VLAN of `trunk`, which is in this socket's namespace, inside `namespace`.
    pub fn add_vlan(
        &self,
        trunk: u32,
        vlan: u16,
        link: &Link,
        namespace: BorrowedFd<'_>,
    ) -> io::Result<()> {
        let mut message = LinkMessage::default();
        if !link.resolves_neighbours {
            message.header.flags = LinkFlags::Noarp;
            message.header.change_mask = LinkFlags::Noarp;
        }
        message.attributes = vec![
            LinkAttribute::IfName(link.name.clone()),
            LinkAttribute::Address(link.mac.clone()),
            LinkAttribute::Mtu(link.mtu),
            LinkAttribute::Link(trunk),
            LinkAttribute::NetNsFd(namespace.as_raw_fd()),
            LinkAttribute::LinkInfo(vec![
                LinkInfo::Kind(InfoKind::Vlan),
                LinkInfo::Data(InfoData::Vlan(vec![InfoVlan::Id(vlan)])),
            ]),
        ];
        self.change(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &bytes_of(&message))
    }

    /// Both ends get `name`: one here, and the other in `namespace`.
    pub fn add_veth(&self, name: &str, namespace: BorrowedFd<'_>) -> io::Result<()> {
        let name = LinkAttribute::IfName(name.into());
        let there = LinkAttribute::NetNsFd(namespace.as_raw_fd());
        let peer = InfoVeth::Peer(about(0, vec![name.clone(), there]));
        let kind = LinkAttribute::LinkInfo(vec![
            LinkInfo::Kind(InfoKind::Veth),
            LinkInfo::Data(InfoData::Veth(peer)),
        ]);
        let message = about(0, vec![name, kind]);
        self.change(RTM_NEWLINK, NLM_F_CREATE | NLM_F_EXCL, &bytes_of(&message))
    }

    pub fn add_subnet_address(&self, index: u32, subnet: Subnet) -> io::Result<()> {
        self.change(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, &subnet.on(index))
    }

    pub fn remove_subnet_address(&self, index: u32, subnet: Subnet) -> io::Result<()> {
        self.change(libc::RTM_DELADDR, 0, &subnet.on(index))
    }

    pub fn add_route(&self, index: u32, to: Subnet, gateway: Option<IpAddr>) -> io::Result<()> {
        let mut message = RouteMessage::default();
        let header = &mut message.header;
        (header.address_family, header.destination_prefix_length) = (family_of(to.0), to.1);
        (header.table, header.kind) = (RouteHeader::RT_TABLE_MAIN, RouteType::Unicast);
        header.scope = gateway.map_or(RouteScope::Link, |_| RouteScope::Universe);
        message.attributes = vec![
            RouteAttribute::Destination(to.0.into()),
            RouteAttribute::Oif(index),
        ];
        (message.attributes).extend(gateway.map(|it| RouteAttribute::Gateway(it.into())));
        self.change(
            RTM_NEWROUTE,
            NLM_F_CREATE | NLM_F_REPLACE,
            &bytes_of(&message),
        )
    }

    /// With no neighbours. One that is there already is no error.
    pub fn add_address(&self, index: u32, address: IpAddr) -> io::Result<()> {
        let mut message = AddressMessage::default();
        let header = &mut message.header;
        (header.family, header.prefix_len) = match address {
            IpAddr::V4(_) => (AddressFamily::Inet, 32),
            IpAddr::V6(_) => (AddressFamily::Inet6, 128),
        };
        (header.index, header.scope) = (index, AddressScope::Host);
        header.flags = AddressHeaderFlags::Nodad;
        message.attributes.push(AddressAttribute::Local(address));
        match self.change(RTM_NEWADDR, NLM_F_CREATE | NLM_F_EXCL, &bytes_of(&message)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            other => other,
        }
    }

    pub fn remove_link(&self, index: u32) -> io::Result<()> {
        self.change(RTM_DELLINK, 0, &bytes_of(&about(index, Vec::new())))
    }

    /// The kernel waits for its readers once, and not for each.
    pub fn remove_together(&self, indices: impl Iterator<Item = u32>) -> io::Result<()> {
        let group = || vec![LinkAttribute::Group(u32::from_be_bytes(*b"runt"))];
        for index in indices {
            self.change(RTM_SETLINK, 0, &bytes_of(&about(index, group())))?;
        }
        self.change(RTM_DELLINK, 0, &bytes_of(&about(0, group())))
    }

    pub fn set_mtu(&self, index: u32, mtu: u32) -> io::Result<()> {
        let message = about(index, vec![LinkAttribute::Mtu(mtu)]);
        self.change(RTM_SETLINK, 0, &bytes_of(&message))
    }

    /// Gives it the name, the MAC address and the MTU of `link`.
    pub fn describe(&self, index: u32, link: &Link) -> io::Result<()> {
        let attributes = vec![
            LinkAttribute::IfName(link.name.clone()),
            LinkAttribute::Address(link.mac.clone()),
            LinkAttribute::Mtu(link.mtu),
        ];
        self.change(RTM_SETLINK, 0, &bytes_of(&about(index, attributes)))
    }

    pub fn rename(&self, index: u32, name: &str) -> io::Result<()> {
        let message = about(index, vec![LinkAttribute::IfName(name.into())]);
        self.change(RTM_SETLINK, 0, &bytes_of(&message))
    }

    pub fn set_up(&self, index: u32) -> io::Result<()> {
        let mut message = about(index, Vec::new());
        message.header.flags = LinkFlags::Up;
        message.header.change_mask = LinkFlags::Up;
        self.change(RTM_SETLINK, 0, &bytes_of(&message))
    }

    /// Brings it up without the link-local IPv6 address that it would give itself.
    pub fn set_up_bare(&self, index: u32) -> io::Result<()> {
        let mode = AfSpecUnspec::Inet6(vec![AfSpecInet6::AddrGenMode(In6AddrGenMode::None)]);
        let message = about(index, vec![LinkAttribute::AfSpecUnspec(vec![mode])]);
        // It fails where there is no IPv6, and then there is no such address either.
        let _ = self.change(RTM_SETLINK, 0, &bytes_of(&message));
        self.set_up(index)
    }
}

impl Subnet {
    /// The body of a message about it as an address of this interface.
    fn on(self, index: u32) -> Vec<u8> {
        let (Self(address, bits), mut message) = (self, AddressMessage::default());
        let header = &mut message.header;
        (header.family, header.prefix_len, header.index) = (family_of(address), bits, index);
        message.attributes = vec![AddressAttribute::Local(address)];
        bytes_of(&message)
    }
}

fn family_of(address: IpAddr) -> AddressFamily {
    match address {
        IpAddr::V4(_) => AddressFamily::Inet,
        IpAddr::V6(_) => AddressFamily::Inet6,
    }
}

fn about(index: u32, attributes: Vec<LinkAttribute>) -> LinkMessage {
    let mut message = LinkMessage::default();
    message.header.index = index;
    message.attributes = attributes;
    message
}

/// Reads only what is needed: a newer kernel's longer statistics would fail a full parse.
fn interface(body: &[u8]) -> Option<Interface> {
    let header = LinkHeader::parse(body).ok()?;
    let attributes = body.get(header.buffer_len()..)?;
    let value = |kind| {
        let mut attributes = NlasIterator::new(attributes).flatten();
        let found = attributes.find(|attribute| attribute.kind() == kind)?;
        Some(found.value().to_vec())
    };
    let flags = header.flags;
    let name = String::from_utf8(value(libc::IFLA_IFNAME)?).ok()?;
    Some(Interface {
        link: Link {
            index: header.index,
            name: name.trim_end_matches('\0').to_owned(),
            mac: value(libc::IFLA_ADDRESS).unwrap_or_default(),
            mtu: u32::from_ne_bytes(*value(libc::IFLA_MTU)?.first_chunk()?),
            resolves_neighbours: !flags.contains(LinkFlags::Noarp),
            sysctls: Default::default(),
        },
        is_up: flags.contains(LinkFlags::Up),
        is_ethernet: header.link_layer_type == LinkLayerType::Ether,
        has_master: value(libc::IFLA_MASTER).is_some(),
    })
}
