//! Where the gateway listens, inside the namespace.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use serde::{Deserialize, Serialize};

use crate::LO;
use crate::netlink::Netlink;
use crate::tap::GUEST_ENDPOINT;

const BACKLOG: i32 = 1024;

/// One for each protocol and each family that the kernel has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoints {
    pub(super) tcp: Vec<SocketAddr>,
    pub(super) udp: Vec<SocketAddr>,
}

/// They do not block.
#[derive(Default)]
pub struct Listeners {
    pub tcp: Vec<OwnedFd>,
    pub udp: Vec<OwnedFd>,
}

impl Endpoints {
    /// In the caller's namespace, which need not have the addresses yet.
    pub fn open(has_guest: bool) -> io::Result<(Self, Listeners)> {
        let (mut endpoints, mut listeners) = (Self::default(), Listeners::default());
        Netlink::open()?.set_up(LO)?;
        let v6 = if has_guest {
            GUEST_ENDPOINT
        } else {
            Ipv6Addr::LOCALHOST
        };
        for address in [Ipv4Addr::LOCALHOST.into(), v6.into()] {
            let (tcp, tcp_endpoint) = match bind(address, SocketType::STREAM) {
                Err(Errno::AFNOSUPPORT) => continue,
                other => other?,
            };
            // These connections stay on the host, where the pacing of BBR, if that is its default, only takes time.
            let _ = sockopt::set_tcp_congestion(&tcp, "reno");
            rustix::net::listen(&tcp, BACKLOG)?;
            let (udp, udp_endpoint) = bind(address, SocketType::DGRAM)?;
            endpoints.tcp.push(tcp_endpoint);
            endpoints.udp.push(udp_endpoint);
            listeners.tcp.push(tcp);
            listeners.udp.push(udp);
        }
        Ok((endpoints, listeners))
    }

    pub(super) fn each(&self) -> impl Iterator<Item = (i32, SocketAddr)> {
        let tcp = self
            .tcp
            .iter()
            .map(|endpoint| (libc::IPPROTO_TCP, *endpoint));
        tcp.chain(
            self.udp
                .iter()
                .map(|endpoint| (libc::IPPROTO_UDP, *endpoint)),
        )
    }
}

fn bind(address: IpAddr, kind: SocketType) -> Result<(OwnedFd, SocketAddr), Errno> {
    let family = match address {
        IpAddr::V4(_) => AddressFamily::INET,
        IpAddr::V6(_) => AddressFamily::INET6,
    };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(family, kind, flags, None)?;
    sockopt::set_ip_freebind(&socket, true)?;
    rustix::net::bind(&socket, &SocketAddr::new(address, 0))?;
    let bound = rustix::net::getsockname(&socket)?.try_into()?;
    Ok((socket, bound))
}
