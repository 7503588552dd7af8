//! A network namespace's configuration, as the host describes it to a guest.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::entry::Entry;
use crate::netlink::link::Link;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    /// By VLAN, which stays the same for as long as the link keeps its name and its MAC address.
    pub(crate) links: BTreeMap<u16, Link>,
    /// In an order in which they can be added.
    pub(crate) entries: Vec<Entry>,
    /// By path below /proc/sys/net. These are not about one link.
    pub(crate) sysctls: BTreeMap<String, String>,
    /// Whether a socket has the address of Docker's resolver.
    #[serde(default)]
    pub has_resolver: bool,
}
