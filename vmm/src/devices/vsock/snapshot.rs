//! Connections outlive their host sockets: a restored one takes the offer for its port.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};

use super::connection::Connection;
use super::packet::Ports;
use super::state::{ConnectionState, Phase};
use super::{INBOX, MAX_CONNECTIONS, Vsock};
use crate::Error;
use crate::error::During;
use crate::image::{Reader, Writer, damaged};
use crate::kept::{Kept, KeptStream};

impl Vsock {
    pub(super) fn save_connections(&mut self, out: &mut Writer<'_>) -> io::Result<()> {
        out.put("vsock", &(&self.state, self.connections.len()))?;
        // If a port has been used again, its offer should go to the connection that is still open.
        let mut connections: Vec<_> = self.connections.iter_mut().collect();
        connections.sort_by_key(|(_, connection)| connection.is_orphaned());
        for (ports, connection) in connections {
            out.put("connection", &(ports, connection.save()))?;
        }
        (out.kept.as_deref_mut()).map_or(Ok(()), |kept| self.list_sockets(kept))
    }

    pub(super) fn list_sockets(&mut self, kept: &mut Kept) -> io::Result<()> {
        self.inbox.collect()?;
        kept.inbox = self.inbox.as_fd().as_raw_fd();
        let offered = self.inbox.unclaimed().map(|(port, socket)| KeptStream {
            descriptor: socket.as_raw_fd(),
            port: *port,
            ..KeptStream::default()
        });
        let connected = self.connections.iter().map(|(ports, it)| it.kept(*ports));
        kept.streams = connected.chain(offered).collect();
        Ok(())
    }

    /// Before a suspended guest's connections are restored.
    pub fn take_over(&mut self, stream: &KeptStream, socket: OwnedFd) {
        let host = stream.port;
        match stream.guest_port {
            Some(guest) => drop(self.kept.insert(Ports { host, guest }, socket)),
            None => self.inbox.keep(host, socket),
        }
    }

    pub(super) fn restore_connections(&mut self, input: &mut Reader) -> Result<(), Error> {
        let count: usize;
        (self.state, count) = input.get("vsock")?;
        if count > MAX_CONNECTIONS {
            return Err(damaged("it has too many vsock connections"));
        }
        for _ in 0..count {
            let (ports, state): (Ports, ConnectionState) = input.get("connection")?;
            if ports == INBOX || self.connections.contains_key(&ports) || !state.is_possible() {
                return Err(damaged("it has an impossible vsock connection"));
            }
            self.reattach(ports, state)
                .during("restore a vsock connection")?;
        }
        Ok(())
    }

    fn reattach(&mut self, ports: Ports, state: ConnectionState) -> io::Result<()> {
        let socket = match self.kept.remove(&ports) {
            None => self.inbox.claim(ports.host)?,
            kept => kept,
        };
        match socket {
            Some(socket) => {
                self.watch(ports, &socket)?;
                self.connections
                    .insert(ports, Connection::reattach(socket, state));
            }
            None if state.phase == Phase::Orphaned => {}
            None => self.state.refusals.push_back(ports),
        }
        Ok(())
    }
}
