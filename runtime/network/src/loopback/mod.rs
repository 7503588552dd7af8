//! One end of the joint between two loopback interfaces.
//!
//! Whole packets cross, so a closed port refuses as usual. They are sent again through a raw
//! socket, which takes them through the OUTPUT chain: that is where Docker redirects 127.0.0.11:53.

mod forward;
mod packet;

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use runtier_container::bpf::InterfaceMap;
use runtier_container::{Context, Result};
use rustix::io::retry_on_intr;
use rustix::net::{AddressFamily, SendFlags, SocketType, ipproto, sockopt};

use crate::netlink::Netlink;
use crate::netlink::tc::Direction;
use crate::{LO, socket, steering};

/// The MTU of `lo`.
const MAX_PACKET: usize = 64 << 10;
const LENGTH_BYTES: usize = 4;
/// As much as one TCP connection has in flight.
const BACKLOG_BYTES: usize = 4 << 20;

pub struct Loopback {
    diverted: OwnedFd,
    v4: OwnedFd,
    v6: Option<OwnedFd>,
}

impl Loopback {
    /// In the caller's namespace, which `netlink` must be in too.
    pub(crate) fn open(
        netlink: &Netlink,
        map: Option<&InterfaceMap>,
        flows: Option<&steering::Flows>,
    ) -> Result<Self> {
        let raw = |family| socket(family, SocketType::RAW, Some(ipproto::RAW));
        let ends = Self {
            diverted: capture().action("open a packet socket")?,
            v4: raw(AddressFamily::INET).action("open a raw socket")?,
            v6: raw(AddressFamily::INET6).ok(),
        };
        let cookies = [&ends.v4].into_iter().chain(&ends.v6);
        let cookies = cookies.map(|socket| Ok(sockopt::socket_cookie(socket)?));
        (cookies.collect::<io::Result<Vec<_>>>())
            .and_then(|cookies| steering::loopback(map, flows, &cookies))
            .and_then(|program| netlink.attach(LO, Direction::Out, program.as_fd()))
            .and_then(|()| netlink.set_up(LO))
            .action("attach a tc program to lo")?;
        Ok(ends)
    }

    pub fn descriptors(&self) -> impl Iterator<Item = &OwnedFd> {
        [&self.diverted, &self.v4].into_iter().chain(&self.v6)
    }

    /// Writes this side's packets to `stream` until that fails.
    pub fn send(&self, mut stream: impl Write) -> io::Result<()> {
        let mut frame = vec![0; LENGTH_BYTES + MAX_PACKET];
        loop {
            let packet = &mut frame[LENGTH_BYTES..];
            let length = match retry_on_intr(|| rustix::io::read(&self.diverted, &mut *packet)) {
                // Reported once for each time that `lo` was down.
                Err(rustix::io::Errno::NETDOWN) => continue,
                other => other?,
            };
            frame[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes()[..LENGTH_BYTES]);
            stream.write_all(&frame[..LENGTH_BYTES + length])?;
        }
    }

    /// Delivers the packets from `stream` until it ends, or claims an impossible length.
    pub fn receive(&self, stream: &File) -> io::Result<()> {
        let (mut stream, mut buffer) = (BufReader::new(stream), vec![0; MAX_PACKET]);
        loop {
            let mut length = [0; LENGTH_BYTES];
            stream.read_exact(&mut length)?;
            let packet = buffer.get_mut(..u32::from_le_bytes(length) as usize);
            let packet = packet.ok_or(io::ErrorKind::InvalidData)?;
            stream.read_exact(packet)?;
            self.deliver(packet);
        }
    }

    fn deliver(&self, packet: &mut [u8]) {
        let (socket, to) = match (packet::admit(packet), &self.v6) {
            (Some(to @ IpAddr::V4(_)), _) => (&self.v4, to),
            (Some(to), Some(v6)) => (v6, to),
            _ => return,
        };
        // As on any link, a packet may be lost.
        let _ = rustix::net::sendto(socket, packet, SendFlags::empty(), &SocketAddr::new(to, 0));
    }
}

/// It has no protocol until it is bound, or a neighbour on another link could feed it.
fn capture() -> io::Result<OwnedFd> {
    let socket = socket(AddressFamily::PACKET, SocketType::DGRAM, None)?;
    sockopt::set_socket_recv_buffer_size_force(&socket, BACKLOG_BYTES)?;
    let address = libc::sockaddr_ll {
        sll_family: AddressFamily::PACKET.as_raw(),
        sll_protocol: steering::DIVERTED.to_be(),
        sll_ifindex: LO.cast_signed(),
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let length = size_of_val(&address).try_into().expect("it is small");
    // SAFETY: the kernel reads `length` bytes, which is the size of the address.
    match unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), length) } {
        0 => Ok(socket),
        _ => Err(io::Error::last_os_error()),
    }
}
