//! The sandbox's network, which all of its containers share with the agent.

use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use runtier_network::resolver::Resolver;
use runtier_network::{Spliced, Topology, Tunnels, splice};
use runtier_protocol::{DIAL_PORT, LOOPBACK_PORT, TAP_PORT};
use rustix::net::{Shutdown, shutdown};

use super::inbox::Inbox;

/// Only a listener with a full queue takes any time.
const DIAL_LIMIT: Duration = Duration::from_secs(1);
const HANG_UP_LIMIT: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Network {
    tunnels: Option<Tunnels>,
    resolver: Option<Arc<Resolver>>,
    is_resolver_connected: bool,
    dialled: Vec<Spliced>,
}

impl Network {
    pub fn follow(&mut self, topology: Topology, inbox: &mut Inbox) -> Result<()> {
        if topology.has_resolver && !self.is_resolver_connected {
            let resolver = match self.resolver.take() {
                Some(resolver) => resolver,
                None => Resolver::listen().context("listen on the resolver's address")?,
            };
            (self.resolver.insert(resolver)).connect(inbox.claim(LOOPBACK_PORT)?.into());
            self.is_resolver_connected = true;
        }
        let tunnels = match self.tunnels.take() {
            Some(tunnels) => tunnels,
            None => Tunnels::open(inbox.claim(TAP_PORT)?.into())?,
        };
        Ok(self.tunnels.insert(tunnels).follow(topology)?)
    }

    pub fn dial(&mut self, address: SocketAddr, inbox: &mut Inbox) -> Result<()> {
        let host = inbox.claim(DIAL_PORT)?;
        let server = TcpStream::connect_timeout(&address, DIAL_LIMIT)?;
        self.dialled.retain(|it| it.strong_count() > 0);
        self.dialled.push(splice(host, server.into())?);
        Ok(())
    }

    /// Lets go of the host's descriptors. The next topology brings new ones.
    pub fn disconnect(&mut self) {
        (self.tunnels, self.is_resolver_connected) = (None, false);
        let mut spliced = std::mem::take(&mut self.dialled);
        spliced.extend(self.resolver.iter().flat_map(|it| it.disconnect()));
        for sockets in spliced.iter().filter_map(Spliced::upgrade) {
            for socket in sockets.iter() {
                let _ = shutdown(socket, Shutdown::Both);
            }
        }
        let start = Instant::now();
        while spliced.iter().any(|it| it.strong_count() > 0) && start.elapsed() < HANG_UP_LIMIT {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}
