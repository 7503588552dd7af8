//! The part of a topology that gVisor can have: addresses and ordinary routes.

use std::io;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::Topology;
use crate::netlink::Netlink;
use crate::netlink::link::Subnet;

/// In an order in which they can be added. A checkpoint stores them.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Settings(pub(crate) Vec<Setting>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Setting {
    Address(Subnet),
    /// With the gateway, which is only shown: the host finds the next hop.
    Route(Subnet, Option<IpAddr>),
}

impl Setting {
    pub fn apply(self, netlink: &Netlink, index: u32) -> io::Result<()> {
        match self {
            Self::Address(it) => netlink.add_subnet_address(index, it),
            Self::Route(to, gateway) => netlink.add_route(index, to, gateway),
        }
    }
}

impl Topology {
    /// Of all links but `lo`.
    pub fn settings(&self) -> Settings {
        let links = self.links.values();
        Settings(links.flat_map(|it| self.settings_of(it.index)).collect())
    }

    /// Of the host's link with this index.
    pub(crate) fn settings_of(&self, index: u32) -> Vec<Setting> {
        let own = (self.entries.iter()).filter(|entry| entry.links.first() == Some(&index));
        let route = |(to, gateway)| Setting::Route(to, gateway);
        own.filter_map(|it| (it.own_subnet().map(Setting::Address)).or(it.path().map(route)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn stored_ones_open_whole() {
        let written = r#"[{"address":["10.0.0.2",24]},{"route":[["::",0],"fd00::1"]}]"#;
        let settings: super::Settings = serde_json::from_str(written).unwrap();
        assert_eq!(serde_json::to_string(&settings).unwrap(), written);
    }
}
