//! Watching a network namespace.

use std::os::fd::OwnedFd;

use runtier_container::{Context, Result};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{RecvFlags, bind, recv};

use crate::netlink;

/// Tells when the links, addresses, routes or rules of a namespace may have changed.
pub struct Changes(OwnedFd);

impl Changes {
    pub fn watch() -> Result<Self> {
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
        Ok(Self(socket))
    }

    /// Waits for a change, and takes all that are waiting. An overflow counts as one.
    pub fn wait(&self) {
        let next = |flags| retry_on_intr(|| recv(&self.0, &mut [0_u8; 1], flags));
        let _ = next(RecvFlags::empty());
        while let Ok(_) | Err(Errno::NOBUFS) = next(RecvFlags::DONTWAIT) {}
    }
}
