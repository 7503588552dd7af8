//! A network namespace's configuration, as the host describes it to a guest.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::entry::Entry;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    /// By VLAN, which stays the same for as long as the link keeps its name and its MAC address.
    pub(crate) links: BTreeMap<u16, Link>,
    /// In an order in which they can be added.
    pub(crate) entries: Vec<Entry>,
    /// By path below /proc/sys/net. These are not about one link.
    pub(crate) sysctls: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Link {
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
