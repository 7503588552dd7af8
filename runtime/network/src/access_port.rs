//! A veth pair that carries the tap's first VLAN without its tag, to the namespace that runsc runs in.
//!
//! gVisor makes an interface of its own from the far end, which is some fifty times as fast as a
//! TUN device. It does that only when it starts, so the pair is there before any link is.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::os::fd::{AsFd, BorrowedFd};

use runtier_container::{Context, Result};

use crate::netlink::Netlink;
use crate::netlink::link::Subnet;
use crate::netlink::tc::Direction;
use crate::settings::{Setting, Settings};
use crate::{LO, steering, tap};

pub(crate) const NAME: &str = "runtier1";
pub(crate) const VLAN: u16 = 1;
/// The guest's interface gets the real one.
const MTU: u32 = 65535;
/// runsc passes over an interface that has no address.
const PLACEHOLDER: Subnet = Subnet(IpAddr::V4(Ipv4Addr::new(169, 254, 114, 116)), 32);

/// In the caller's namespace, whose tap it must hold. The pair lasts as long as `far` does.
pub fn connect(far: BorrowedFd<'_>) -> Result<()> {
    let connect = || {
        let netlink = Netlink::open()?;
        // The kernel takes a while to remove the last guest's.
        let _ = netlink.index_of(NAME).map(|old| netlink.remove_link(old));
        netlink.add_veth(NAME, far)?;
        let (tap, port) = (netlink.index_of(tap::NAME)?, netlink.index_of(NAME)?);
        let (tag, untag) = (steering::tag(tap, VLAN)?, steering::untag(port, VLAN)?);
        netlink.attach(port, Direction::In, tag.as_fd())?;
        netlink.attach(tap, Direction::Out, untag.as_fd())?;
        netlink.set_mtu(port, MTU)?;
        netlink.set_up_bare(port)
    };
    connect().action("connect runsc's namespace with a veth pair")
}

/// At the far end, before runsc starts. gVisor cannot restore a datagram socket without the
/// addresses and routes that it was `saved` with.
pub fn prepare(saved: &Settings) -> Result<()> {
    let prepare = || -> io::Result<()> {
        let netlink = Netlink::open()?;
        let port = netlink.index_of(NAME)?;
        netlink.set_up(LO)?;
        netlink.set_mtu(port, MTU)?;
        netlink.set_up_bare(port)?;
        Setting::Address(PLACEHOLDER).apply(&netlink, port)?;
        for setting in &saved.0 {
            // A socket that needs it fails the restore.
            let _ = setting.apply(&netlink, port);
        }
        Ok(())
    };
    prepare().action("set up runsc's namespace")
}
