//! One end of the joint between two loopback interfaces.
//!
//! Whole packets cross, so a closed port refuses as usual. They are sent again through a raw
//! socket, which takes them through the OUTPUT chain: that is where Docker redirects 127.0.0.11:53.

mod forward;
mod packet;

use std::fs::File;
use std::io::{self, BufReader, PipeReader, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use runtier_container::bpf::InterfaceMap;
use runtier_container::{Context, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, ipproto, recv, sockopt};

use crate::netlink::Netlink;
use crate::netlink::tc::Direction;
use crate::{LO, socket, steering};

/// The MTU of `lo`.
const MAX_PACKET: usize = 64 << 10;
const LENGTH_BYTES: usize = 4;
/// As much as one TCP connection has in flight.
const BACKLOG_BYTES: usize = 4 << 20;

pub struct Loopback {
    pub outgoing: Outgoing,
    pub incoming: Incoming,
}

/// To close it waits for RCU.
pub struct Outgoing(OwnedFd);

pub struct Incoming {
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
        let outgoing = Outgoing(capture().action("open a packet socket")?);
        let incoming = Incoming {
            v4: raw(AddressFamily::INET).action("open a raw socket")?,
            v6: raw(AddressFamily::INET6).ok(),
        };
        let cookies = [&incoming.v4].into_iter().chain(&incoming.v6);
        let cookies = cookies.map(|socket| Ok(sockopt::socket_cookie(socket)?));
        (cookies.collect::<io::Result<Vec<_>>>())
            .and_then(|cookies| steering::loopback(map, flows, &cookies))
            .and_then(|program| netlink.attach(LO, Direction::Out, program.as_fd()))
            .and_then(|()| netlink.set_up(LO))
            .action("attach a tc program to lo")?;
        Ok(Self { outgoing, incoming })
    }

    pub fn descriptors(&self) -> impl Iterator<Item = &OwnedFd> {
        let Incoming { v4, v6 } = &self.incoming;
        [&self.outgoing.0, v4].into_iter().chain(v6)
    }
}

impl Outgoing {
    /// Writes this side's packets to `stream` until that fails, or until `stop` is closed.
    pub fn send(&self, mut stream: impl Write, stop: Option<&PipeReader>) -> io::Result<()> {
        let sources = [self.0.as_fd()].into_iter().chain(stop.map(AsFd::as_fd));
        let mut waits =
            Vec::from_iter(sources.map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN)));
        // Most sandboxes never have a packet.
        let mut frame = Vec::new();
        loop {
            retry_on_intr(|| poll(&mut waits, None))?;
            if waits.get(1).is_some_and(|it| !it.revents().is_empty()) {
                return Ok(());
            }
            frame.resize(LENGTH_BYTES + MAX_PACKET, 0);
            self.send_waiting(&mut stream, &mut frame)?;
        }
    }

    fn send_waiting(&self, stream: &mut impl Write, frame: &mut [u8]) -> io::Result<()> {
        loop {
            let length = match recv(&self.0, &mut frame[LENGTH_BYTES..], RecvFlags::DONTWAIT) {
                Err(Errno::AGAIN) => return Ok(()),
                // Reported once for each time that `lo` was down.
                Err(Errno::NETDOWN) => continue,
                other => other?.0,
            };
            frame[..LENGTH_BYTES].copy_from_slice(&length.to_le_bytes()[..LENGTH_BYTES]);
            stream.write_all(&frame[..LENGTH_BYTES + length])?;
        }
    }
}

impl Incoming {
    /// Delivers the packets from `stream` until it ends, or claims an impossible length.
    pub fn receive(&self, stream: &File) -> io::Result<()> {
        let (mut stream, mut buffer) = (BufReader::new(stream), Vec::new());
        loop {
            let mut length = [0; LENGTH_BYTES];
            stream.read_exact(&mut length)?;
            buffer.resize(MAX_PACKET, 0);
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
