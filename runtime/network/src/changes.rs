//! Watching a network namespace.

use std::os::fd::OwnedFd;

use runtier_container::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{RecvFlags, bind, recv};

use crate::{firewall, netlink};

/// Tells when the links, addresses, routes, rules or nftables of a namespace may have changed.
pub struct Changes(Vec<OwnedFd>);

impl Changes {
    /// Under a policy nftables change with each lookup, and hold the guest anyway.
    pub fn watch(with_nftables: bool) -> Result<Self> {
        const GROUPS: i32 = libc::RTMGRP_LINK
            | libc::RTMGRP_IPV4_IFADDR
            | libc::RTMGRP_IPV4_ROUTE
            | libc::RTMGRP_IPV4_RULE
            | libc::RTMGRP_IPV6_IFADDR
            | libc::RTMGRP_IPV6_ROUTE
            | 1 << (libc::RTNLGRP_IPV6_RULE - 1);
        let socket = netlink::open_socket().action("open a netlink socket")?;
        bind(&socket, &SocketAddrNetlink::new(0, GROUPS.cast_unsigned()))
            .action("watch the network namespace")?;
        // A kernel may lack netfilter.
        let filters = with_nftables
            .then(firewall::open_socket)
            .and_then(std::io::Result::ok);
        if let Some(filters) = &filters {
            let group = 1 << (libc::NFNLGRP_NFTABLES - 1);
            bind(filters, &SocketAddrNetlink::new(0, group)).action("watch nftables")?;
        }
        Ok(Self([socket].into_iter().chain(filters).collect()))
    }

    /// Waits for a change, and takes all that are waiting. An overflow counts as one.
    pub fn wait(&self) {
        let mut polled: Vec<_> = (self.0.iter().map(|it| PollFd::new(it, PollFlags::IN))).collect();
        let _ = retry_on_intr(|| poll(&mut polled, None));
        self.forget();
    }

    /// Takes all that are waiting, for a caller that is about to look for itself.
    pub fn forget(&self) {
        for socket in &self.0 {
            while let Ok(_) | Err(Errno::NOBUFS) = recv(socket, &mut [0_u8; 1], RecvFlags::DONTWAIT)
            {
            }
        }
    }
}
