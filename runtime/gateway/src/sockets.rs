//! The gateway's own connections.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::Duration;

use runtier_network::firewall::GATEWAY_MARK;
use rustix::io::Errno;
use rustix::net::{AddressFamily, SocketFlags, SocketType, sockopt};
use rustix::thread::{CapabilitySet, LinkNameSpaceType, move_into_link_name_space};
use tokio::net::{TcpStream, UdpSocket};

use crate::{jail, random};

/// Above Linux's usual range. A guest has the same address as we have and picks its ports by
/// itself, so otherwise its connection and ours to the same server could look like one.
const PORTS: RangeInclusive<u16> = 61000..=65535;
const KEEP_ALIVE: Duration = Duration::from_secs(30);
const ATTEMPTS: usize = 32;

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
        Ok(Self { wishes, from_host })
    }

    pub async fn tcp(&self, side: Side, to: SocketAddr) -> io::Result<TcpStream> {
        let socket = self.connecting(side, SocketType::STREAM, to)?;
        let stream = TcpStream::from_std(socket.into())?;
        stream.writable().await?;
        stream.take_error()?.map_or(Ok(()), Err)?;
        stream.set_nodelay(true)?;
        // The client's own probes end here, and a NAT would forget an idle connection.
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, KEEP_ALIVE)?;
        sockopt::set_tcp_keepintvl(&stream, KEEP_ALIVE)?;
        Ok(stream)
    }

    pub fn udp(&self, side: Side, to: SocketAddr) -> io::Result<UdpSocket> {
        UdpSocket::from_std(self.connecting(side, SocketType::DGRAM, to)?.into())
    }

    fn connecting(&self, side: Side, kind: SocketType, to: SocketAddr) -> io::Result<OwnedFd> {
        let (family, any): (_, IpAddr) = match to {
            SocketAddr::V4(_) => (AddressFamily::INET, Ipv4Addr::UNSPECIFIED.into()),
            SocketAddr::V6(_) => (AddressFamily::INET6, Ipv6Addr::UNSPECIFIED.into()),
        };
        for _ in 0..ATTEMPTS {
            let (socket, bound) = match side {
                Side::Host => {
                    (self.wishes.send((family, kind))).map_err(io::Error::other)?;
                    (self.from_host.recv().map_err(io::Error::other)??, Ok(()))
                }
                Side::Sandbox => {
                    let socket = marked(socket((family, kind))?)?;
                    // With UDP it would let the workload bind the same port and forge the answer.
                    sockopt::set_socket_reuseaddr(&socket, kind == SocketType::STREAM)?;
                    let spread = PORTS.end() - PORTS.start() + 1;
                    let port = PORTS.start() + u16::from_ne_bytes(random()) % spread;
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
}

fn socket((family, kind): Wish) -> io::Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    Ok(rustix::net::socket_with(family, kind, flags, None)?)
}

fn marked(socket: OwnedFd) -> io::Result<OwnedFd> {
    let (fd, mark) = (socket.as_raw_fd(), GATEWAY_MARK);
    let value = (&raw const mark).cast();
    // SAFETY: the kernel reads four bytes, which is the size of the mark.
    match unsafe { libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_MARK, value, 4) } {
        0 => Ok(socket),
        _ => Err(io::Error::last_os_error()),
    }
}
