//! Docker's resolver, for a guest that cannot send packets from its `lo`.
//!
//! The guest listens on the resolver's address itself. For each query over UDP, and each TCP
//! connection, it writes a byte to the host, and gets back a socket that leads to the real one.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, SocketAddrV4, TcpListener, TcpStream, UdpSocket};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use runtier_container::channel::{Channel, send_descriptor};
use rustix::io::{read, write};
use rustix::net::sockopt::{Timeout, set_socket_reuseaddr, set_socket_timeout};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use crate::{Spliced, splice};

pub const RESOLVER: SocketAddr =
    SocketAddr::V4(SocketAddrV4::new(Ipv4Addr::new(127, 0, 0, 11), 53));
const UDP: u8 = b'U';
const TCP: u8 = b'T';
const MAX_MESSAGE: usize = 64 << 10;
/// Each takes a thread or two of the host's. One more is closed at once.
const MAX_AT_ONCE: usize = 64;
const PATIENCE: Duration = Duration::from_secs(10);

/// The host's side. The caller is in the sandbox's network namespace.
pub fn serve_guest(mut guest: &UnixStream) -> io::Result<()> {
    let mut running: Vec<Spliced> = Vec::new();
    loop {
        let mut kind = [0];
        guest.read_exact(&mut kind)?;
        let socket_type = match kind {
            [UDP] => SocketType::SEQPACKET,
            _ => SocketType::STREAM,
        };
        let (ours, theirs) =
            socketpair(AddressFamily::UNIX, socket_type, SocketFlags::CLOEXEC, None)?;
        send_descriptor(guest, b"null", theirs.as_fd()).map_err(io::Error::other)?;
        running.retain(|it| it.strong_count() > 0);
        if running.len() < MAX_AT_ONCE {
            running.extend(match kind {
                [UDP] => ask_once(ours).ok(),
                _ => (TcpStream::connect_timeout(&RESOLVER, PATIENCE))
                    .and_then(|resolver| splice(ours, resolver.into()))
                    .ok(),
            });
        }
    }
}

fn ask_once(guest: OwnedFd) -> io::Result<Spliced> {
    let resolver = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
    resolver.connect(RESOLVER)?;
    let ends: Arc<[OwnedFd]> = Arc::new([guest, resolver.into()]);
    let running = Arc::downgrade(&ends);
    let pass = |from: &OwnedFd, to: &OwnedFd| {
        set_socket_timeout(from, Timeout::Recv, Some(PATIENCE))?;
        let mut message = vec![0; MAX_MESSAGE];
        let length = read(from, &mut message[..])?;
        write(to, &message[..length])
    };
    spawn(move || {
        let _ = pass(&ends[0], &ends[1]).and_then(|_| pass(&ends[1], &ends[0]));
    })?;
    Ok(running)
}

/// The guest's side.
#[derive(Default)]
pub struct Resolver {
    /// Absent around a checkpoint.
    host: Mutex<Option<UnixStream>>,
    running: Mutex<Vec<Spliced>>,
}

impl Resolver {
    /// It listens until the guest ends.
    pub fn listen() -> io::Result<Arc<Self>> {
        let bind = |kind| {
            let socket = crate::socket(AddressFamily::INET, kind, None)?;
            // So that a workload's own server can have the port on every other address.
            set_socket_reuseaddr(&socket, true)?;
            rustix::net::bind(&socket, &RESOLVER)?;
            io::Result::Ok(socket)
        };
        let (udp, tcp) = (bind(SocketType::DGRAM)?, bind(SocketType::STREAM)?);
        rustix::net::listen(&tcp, 64)?;
        let (udp, tcp) = (Arc::new(UdpSocket::from(udp)), TcpListener::from(tcp));
        let resolver = Arc::new(Self::default());
        let [for_udp, for_tcp] = [resolver.clone(), resolver.clone()];
        spawn(move || {
            let mut query = vec![0; MAX_MESSAGE];
            loop {
                if let Ok((length, client)) = udp.recv_from(&mut query) {
                    let _ = for_udp.pass_query(&query[..length], udp.clone(), client);
                }
            }
        })?;
        spawn(move || {
            for client in tcp.incoming().flatten() {
                let spliced = for_tcp.open(TCP).and_then(|it| splice(client.into(), it));
                for_tcp.keep(spliced.ok());
            }
        })?;
        Ok(resolver)
    }

    pub fn connect(&self, host: UnixStream) {
        *self.host.lock().expect("a panic ends the process") = Some(host);
    }

    /// Returns the exchanges that may still hold a socket of the host's.
    pub fn disconnect(&self) -> Vec<Spliced> {
        *self.host.lock().expect("a panic ends the process") = None;
        std::mem::take(&mut self.running.lock().expect("a panic ends the process"))
    }

    fn keep(&self, exchange: Option<Spliced>) {
        let mut running = self.running.lock().expect("a panic ends the process");
        running.retain(|it| Weak::strong_count(it) > 0);
        running.extend(exchange);
    }

    fn open(&self, kind: u8) -> io::Result<OwnedFd> {
        let host = self.host.lock().expect("a panic ends the process");
        let mut host = host.as_ref().ok_or(io::ErrorKind::NotConnected)?;
        host.write_all(&[kind])?;
        let received = Channel::from(OwnedFd::from(host.try_clone()?)).receive::<()>();
        let socket = received.map_err(io::Error::other)?.and_then(|it| it.1);
        socket.ok_or(io::ErrorKind::NotConnected.into())
    }

    fn pass_query(&self, query: &[u8], udp: Arc<UdpSocket>, client: SocketAddr) -> io::Result<()> {
        let host = self.open(UDP)?;
        write(&host, query)?;
        let ends: Arc<[OwnedFd]> = Arc::new([host]);
        self.keep(Some(Arc::downgrade(&ends)));
        spawn(move || {
            let mut answer = vec![0; MAX_MESSAGE];
            if let Ok(length @ 1..) = read(&ends[0], &mut answer[..]) {
                let _ = udp.send_to(&answer[..length], client);
            }
        })
    }
}

fn spawn(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let thread = std::thread::Builder::new().stack_size(64 << 10);
    thread.spawn(work).map(drop)
}
