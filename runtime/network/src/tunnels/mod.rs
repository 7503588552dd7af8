//! The guest's side on gVisor, whose network stack has neither VLANs nor tc.
//!
//! The first of the host's links is the interface that gVisor has made of the
//! [access port](crate::access_port). Each further one is a TUN device, and a thread carries
//! packets between those and the host's tap.

mod carrier;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::sync::Arc;

use runtier_container::{Context, Result};

use crate::entry::Entry;
use crate::netlink::Netlink;
use crate::netlink::link::{Link, Subnet};
use crate::settings::Setting;
use crate::sysctl::Sysctls;
use crate::{LO, Topology, access_port, tap};
use carrier::{Carrier, Port};

/// gVisor numbers its interfaces in turn, and never uses a number again.
const ACCESS_PORT: u32 = LO + 1;

pub struct Tunnels {
    /// First, so that it stops before the devices go.
    carrier: Option<Carrier>,
    tap: Arc<File>,
    netlink: Netlink,
    sysctls: Sysctls,
    /// By VLAN.
    built: BTreeMap<u16, Interface>,
    built_sysctls: BTreeMap<String, String>,
}

struct Interface {
    /// Absent while the access port waits for one.
    link: Option<Link>,
    /// A TUN device lasts as long as this.
    device: Option<Arc<File>>,
    index: u32,
    settings: Vec<Setting>,
}

impl Tunnels {
    /// `tap` is the one that an [`Uplink`](crate::Uplink) returned.
    pub fn open(tap: File) -> Result<Self> {
        rustix::io::ioctl_fionbio(&tap, true).action("set up the host's tap")?;
        let netlink = Netlink::open().action("open a netlink socket")?;
        let addresses = Entry::addresses(&netlink).action("list the addresses")?;
        let own = addresses.iter().filter(|it| it.links == [ACCESS_PORT]);
        let port = Interface {
            link: None,
            device: None,
            index: ACCESS_PORT,
            settings: own
                .flat_map(Entry::own_subnet)
                .map(Setting::Address)
                .collect(),
        };
        Ok(Self {
            carrier: None,
            tap: tap.into(),
            netlink,
            sysctls: Sysctls::open().action("open /proc/sys/net")?,
            built: [(access_port::VLAN, port)].into(),
            built_sysctls: BTreeMap::new(),
        })
    }

    pub fn follow(&mut self, wanted: Topology) -> Result<()> {
        self.carrier = None;
        let netlink = &self.netlink;
        (self.built).retain(|vlan, it| it.shed(netlink, wanted.links.get(vlan), &wanted));
        // One link that cannot be made must not keep the others from their addresses.
        let links = wanted.links.iter();
        let outcomes: Vec<_> =
            (links.map(|(vlan, link)| self.build(*vlan, link, &wanted))).collect();
        for setting in wanted.settings_of(LO) {
            self.apply(LO, setting);
        }
        for (path, value) in &wanted.sysctls {
            if self.built_sysctls.get(path) != Some(value) {
                // gVisor has few of them.
                let _ = self.sysctls.write(path, value);
            }
        }
        self.built_sysctls = wanted.sysctls;

        let ports: Vec<_> = (self.built.iter().flat_map(|(vlan, it)| it.port(*vlan))).collect();
        if !ports.is_empty() {
            let started = Carrier::start(self.tap.clone(), ports);
            self.carrier = Some(started.action("start a thread")?);
        }
        outcomes.into_iter().collect()
    }

    fn build(&mut self, vlan: u16, link: &Link, wanted: &Topology) -> Result<()> {
        let action = || format!("set up {} in the guest", link.name);
        let built = self
            .built
            .remove(&vlan)
            .map_or_else(|| self.add_tunnel(link), Ok);
        let mut interface = built.with_action(action)?;
        let described = match &interface.link {
            Some(known) if known == link => Ok(()),
            _ => self.netlink.describe(interface.index, link),
        };
        interface.link = Some(link.clone());
        for setting in wanted.settings_of(link.index) {
            if !interface.settings.contains(&setting) {
                self.apply(interface.index, setting);
                interface.settings.push(setting);
            }
        }
        self.built.insert(vlan, interface);
        described.with_action(action)
    }

    fn add_tunnel(&self, link: &Link) -> io::Result<Interface> {
        Ok(Interface {
            link: None,
            device: Some(tap::create_tunnel(&link.name)?.into()),
            index: self.netlink.index_of(&link.name)?,
            settings: Vec::new(),
        })
    }

    fn apply(&self, index: u32, setting: Setting) {
        match setting.apply(&self.netlink, index) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                log::warn!("copy one of the host's addresses or routes: {error}");
            }
            _ => {}
        }
    }
}

impl Interface {
    /// Gives up what the host's `link` no longer has, and says whether the interface stays.
    /// gVisor cannot remove a route. So a TUN device is made anew, and the access port keeps it.
    fn shed(&mut self, netlink: &Netlink, link: Option<&Link>, wanted: &Topology) -> bool {
        let settings = link.map_or(Vec::new(), |it| wanted.settings_of(it.index));
        let lost: Vec<_> = (self.settings.extract_if(.., |it| !settings.contains(it))).collect();
        if self.device.is_some() {
            return link.is_some() && lost.is_empty();
        }
        if link.is_none() && self.link.is_some() {
            let _ = netlink.remove_link(self.index);
            return false;
        }
        for setting in lost {
            if let Setting::Address(address) = setting {
                let _ = netlink.remove_subnet_address(self.index, address);
            }
        }
        true
    }

    fn port(&self, vlan: u16) -> Option<Port> {
        let broadcast = |setting: &Setting| match setting {
            Setting::Address(Subnet(IpAddr::V4(address), bits @ ..31)) => {
                Some((address.to_bits() | u32::MAX >> bits).to_be_bytes())
            }
            _ => None,
        };
        Some(Port {
            vlan,
            device: self.device.clone()?,
            mac: *self.link.as_ref()?.mac.first_chunk()?,
            broadcasts: self.settings.iter().filter_map(broadcast).collect(),
        })
    }
}
