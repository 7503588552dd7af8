//! The gateway's own connections.

use std::cell::Cell;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, Sender};

use runtier_network::firewall::GATEWAY_MARK;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::thread::{CapabilitySet, LinkNameSpaceType, move_into_link_name_space};
use tokio::net::{TcpStream, UdpSocket};

use crate::stream::{self, Stream};
use crate::{jail, options, random};

/// Above Linux's usual range. A guest has the same address as we have and picks its ports by
/// itself, so otherwise its connection and ours to the same server could look like one.
const PORTS: RangeInclusive<u16> = 61000..=65535;
/// Below that range, for when the others are all in TIME_WAIT. Servers listen here, so they come second.
const MORE_PORTS: RangeInclusive<u16> = 10000..=32767;
/// At a port by chance, and in all.
const ATTEMPTS: [usize; 2] = [8, 256];

#[derive(Clone, Copy)]
pub enum Side {
    /// From the sandbox's address, so that the engine's own network rules apply.
    Sandbox,
    /// Only for the host's resolvers, which may be on its loopback.
    Host,
}

type Wish = (AddressFamily, SocketType);

pub struct Sockets {
    wishes: Sender<Wish>,
    from_host: Receiver<io::Result<OwnedFd>>,
    /// In `MORE_PORTS`. Taken in turn, the next is the one that has rested longest.
    turn: Cell<u16>,
}

impl Sockets {
    /// Moves the caller into `network`, and leaves a thread behind to make sockets in the host's.
    pub fn enter(network: OwnedFd) -> io::Result<Self> {
        let ((wishes, wished), (made, from_host)) = (mpsc::channel(), mpsc::channel());
        let (tell, confined) = mpsc::channel();
        std::thread::Builder::new().spawn(move || {
            let _ = tell.send(jail::confine_to(CapabilitySet::empty()));
            wished.iter().try_for_each(|wish| made.send(socket(wish)))
        })?;
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
        confined.recv().map_err(io::Error::other)??;
        Ok(Self {
            wishes,
            from_host,
            turn: Cell::default(),
        })
    }

    pub async fn tcp(&self, side: Side, to: SocketAddr) -> io::Result<Stream> {
        let socket = self.connecting(side, SocketType::STREAM, to)?;
        stream::prepare(&socket)?;
        let stream = Stream::new(TcpStream::from_std(socket.into())?)?;
        stream.tcp().writable().await?;
        stream.tcp().take_error()?.map_or(Ok(stream), Err)
    }

    pub fn udp(&self, side: Side, to: SocketAddr) -> io::Result<UdpSocket> {
        UdpSocket::from_std(self.connecting(side, SocketType::DGRAM, to)?.into())
    }

    fn connecting(&self, side: Side, kind: SocketType, to: SocketAddr) -> io::Result<OwnedFd> {
        let (family, any): (_, IpAddr) = match to {
            SocketAddr::V4(_) => (AddressFamily::INET, Ipv4Addr::UNSPECIFIED.into()),
            SocketAddr::V6(_) => (AddressFamily::INET6, Ipv6Addr::UNSPECIFIED.into()),
        };
        for attempt in 0..ATTEMPTS[1] {
            let (socket, bound) = match side {
                Side::Host => {
                    (self.wishes.send((family, kind))).map_err(io::Error::other)?;
                    (self.from_host.recv().map_err(io::Error::other)??, Ok(()))
                }
                Side::Sandbox => {
                    let socket = socket((family, kind))?;
                    options::set_mark(&socket, GATEWAY_MARK)?;
                    // With UDP it would let the workload bind the same port and forge the answer.
                    sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM)?;
                    let port = self.port(attempt < ATTEMPTS[0] || kind == SocketType::DGRAM);
                    let bound = rustix::net::bind(&socket, &SocketAddr::new(any, port));
                    (socket, bound)
                }
            };
            match bound.and_then(|()| rustix::net::connect(&socket, &to)) {
                Ok(()) | Err(Errno::INPROGRESS) => return Ok(socket),
                Err(Errno::ADDRINUSE | Errno::ADDRNOTAVAIL) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Err(Errno::ADDRNOTAVAIL.into())
    }

    fn port(&self, is_by_chance: bool) -> u16 {
        let length = |ports: RangeInclusive<u16>| ports.end() - ports.start() + 1;
        if is_by_chance {
            return PORTS.start() + u16::from_ne_bytes(random()) % length(PORTS);
        }
        self.turn.set((self.turn.get() + 1) % length(MORE_PORTS));
        MORE_PORTS.start() + self.turn.get()
    }
}

fn socket((family, kind): Wish) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(family, kind, flags, None)?)
}
