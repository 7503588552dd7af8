//! The host's end of the joint for a guest that cannot take packets on its `lo`.
//!
//! A TCP connection to a port that only the guest listens on is accepted here, and joined to one
//! that the guest makes. That is what `kubectl port-forward` needs.

use std::io::{self, PipeReader};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::OwnedFd;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, read, retry_on_intr};
use rustix::net::sockopt::set_socket_linger;

use super::{Loopback, MAX_PACKET, packet};
use crate::resolver::RESOLVER;
use crate::splice;

/// It listens for as long as the guest was last seen to.
struct Forwarded {
    listener: TcpListener,
    address: SocketAddr,
    /// The connection that showed that the guest listens.
    first: Option<OwnedFd>,
}

impl Loopback {
    /// Serves until it fails or `stop` is closed. `dial` connects to an address in the guest.
    pub fn forward(
        self,
        stop: &PipeReader,
        dial: impl Fn(SocketAddr) -> Option<OwnedFd>,
    ) -> io::Result<()> {
        let (mut ports, mut buffer) = (Vec::<Forwarded>::new(), vec![0; MAX_PACKET]);
        loop {
            let mut waits = vec![
                PollFd::new(&self.outgoing.0, PollFlags::IN),
                PollFd::new(stop, PollFlags::IN),
            ];
            waits.extend((ports.iter()).map(|port| PollFd::new(&port.listener, PollFlags::IN)));
            retry_on_intr(|| poll(&mut waits, None))?;
            let ready: Vec<_> = waits.iter().map(|it| !it.revents().is_empty()).collect();
            if ready[1] {
                return Ok(());
            }
            let mut is_called = ready[2..].iter();
            ports.retain_mut(|port| is_called.next() != Some(&true) || port.accept(&dial));
            if !ready[0] {
                continue;
            }
            let packet = match read(&self.outgoing.0, &mut buffer[..]) {
                Err(Errno::NETDOWN | Errno::INTR) => continue,
                other => &mut buffer[..other?],
            };
            // The guest's resolver is the host's, so that would go round for ever.
            let called = packet::call_in(packet).filter(|to| to.ip() != RESOLVER.ip());
            if let Some(address) = called.filter(|to| ports.iter().all(|it| it.address != *to)) {
                ports.extend(dial(address).and_then(|first| Forwarded::open(address, first).ok()));
            }
            // Sent again, it finds the new listener, or is refused as usual.
            if !packet::is_refusal(packet) {
                self.incoming.deliver(packet);
            }
        }
    }
}

impl Forwarded {
    fn open(address: SocketAddr, first: OwnedFd) -> io::Result<Self> {
        let listener = TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            listener,
            address,
            first: Some(first),
        })
    }

    /// Returns whether the guest still listens.
    fn accept(&mut self, dial: impl Fn(SocketAddr) -> Option<OwnedFd>) -> bool {
        let client = match self.listener.accept() {
            Ok((client, _)) => client,
            Err(error) => return error.kind() == io::ErrorKind::WouldBlock,
        };
        let Some(server) = self.first.take().or_else(|| dial(self.address)) else {
            // A reset is the nearest thing to the refusal that it should have had.
            let _ = set_socket_linger(&client, Some(Duration::ZERO));
            return false;
        };
        let _ = client.set_nodelay(true);
        splice(client.into(), server).is_ok()
    }
}
