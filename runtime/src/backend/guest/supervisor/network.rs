//! Keeps the guest's network like the namespace that the engine sees.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter, Write};
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use runtier_container::Context;
use runtier_network::{
    Changes, Incoming, Layer, Loopback, Restraint, Settings, Topology, Uplink, resolver,
};
use runtier_protocol::{DIAL_PORT, LOOPBACK_PORT, Request};

use super::agent::Agent;
use crate::backend::footprint::{lock, spawn_thread};
use crate::backend::guest::control::json;
use crate::model::Tier;
use crate::model::guest_error::Result;

/// The host's side, before there is a guest.
pub struct Tapped {
    uplink: Uplink,
    loopback: Loopback,
    changes: Changes,
    layer: Layer,
}

/// While it lasts, the guest is told of no change.
pub struct HeldNetwork<'a>(&'a Network, MutexGuard<'a, (Uplink, Option<Topology>)>);

pub struct Network {
    agent: Arc<Agent>,
    /// With what the guest was last told. Held while it is told, so that it hears things in order.
    uplink: Mutex<(Uplink, Option<Topology>)>,
    /// Ports are forwarded, or packets carried, for as long as this is open.
    forwarding: Mutex<Option<PipeWriter>>,
    carrier: Option<Arc<Carrier>>,
}

/// Carries the packets between the two loopback interfaces, over a stream that can be replaced.
struct Carrier {
    incoming: Incoming,
    stream: Mutex<Arc<File>>,
}

impl Tapped {
    /// Takes the caller's namespace, and returns the tap for the guest.
    pub fn open(tier: Tier, layer: Layer, restraint: Restraint) -> Result<(Self, OwnedFd)> {
        let (uplink, loopback, tap) = Uplink::open(tier.name(), layer, restraint)?;
        let changes = Changes::watch(restraint != Restraint::Policy)?;
        let tapped = Self {
            uplink,
            loopback,
            changes,
            layer,
        };
        Ok((tapped, tap))
    }

    pub fn connect(self, agent: Arc<Agent>) -> Result<Arc<Network>> {
        let (stop, forwarding) = io::pipe().action("create a pipe")?;
        let carrier = match self.layer {
            Layer::Ethernet => Some(Carrier::start(self.loopback, stop, &agent)?),
            Layer::Ip => forward_ports(self.loopback, stop, agent.clone()).map(|()| None)?,
        };
        let network = Arc::new(Network {
            agent,
            uplink: Mutex::new((self.uplink, None)),
            forwarding: Mutex::new(Some(forwarding)),
            carrier,
        });
        // Setting up the tap has made some.
        self.changes.forget();
        network.catch_up()?;
        let watcher = network.clone();
        spawn_thread(move || {
            loop {
                self.changes.wait();
                watcher.try_to_catch_up();
            }
        })?;
        Ok(network)
    }
}

impl Network {
    /// Returns once the guest has every change that was made before the call.
    pub fn catch_up(&self) -> Result<()> {
        self.hold().catch_up()
    }

    pub fn hold(&self) -> HeldNetwork<'_> {
        HeldNetwork(self, lock(&self.uplink))
    }

    /// For good: nothing follows the namespace afterwards.
    pub fn close(&self) {
        // Its thread then waits for RCU to close a packet socket, while this one waits for the links.
        lock(&self.forwarding).take();
        let held = lock(&self.uplink);
        held.0.close();
        std::mem::forget(held);
    }

    /// A workload that is running may be in the way, for example with a link of the same name.
    pub fn try_to_catch_up(&self) {
        if let Err(error) = self.catch_up() {
            log::warn!("update the guest's network: {error}");
        }
    }
}

impl HeldNetwork<'_> {
    /// As the guest was last told.
    pub fn settings(&self) -> Settings {
        (self.1.1.as_ref().map(Topology::settings)).unwrap_or_default()
    }

    pub fn topology(&self) -> Topology {
        self.1.1.clone().unwrap_or_default()
    }

    /// For a guest that has let go of all that it was offered.
    pub fn reconnect(mut self) -> Result<()> {
        self.1.1 = None;
        if let Some(carrier) = &self.0.carrier {
            *lock(&carrier.stream) = Carrier::offer(&self.0.agent)?;
            carrier.receive()?;
        }
        self.catch_up()
    }

    fn catch_up(mut self) -> Result<()> {
        let (agent, (uplink, told)) = (&self.0.agent, &mut *self.1);
        let (now, before) = (uplink.survey()?, told.take());
        if now.has_resolver && !before.as_ref().is_some_and(|it| it.has_resolver) {
            let guest = (agent.offers().offer(LOOPBACK_PORT)).action("offer a stream")?;
            spawn_thread(move || resolver::serve_guest(&guest))?;
        }
        if before.as_ref() != Some(&now) {
            for warning in agent.launch(Request::Network(json(&now)?))? {
                log::warn!("{warning}");
            }
        }
        *told = Some(now);
        Ok(())
    }
}

impl Carrier {
    fn start(loopback: Loopback, stop: PipeReader, agent: &Agent) -> Result<Arc<Self>> {
        let Loopback { outgoing, incoming } = loopback;
        let stream = Self::offer(agent)?.into();
        let carrier = Arc::new(Self { incoming, stream });
        let sender = carrier.clone();
        spawn_thread(move || outgoing.send(&*sender, Some(&stop)))?;
        carrier.receive().map(|()| carrier)
    }

    fn offer(agent: &Agent) -> Result<Arc<File>> {
        let stream = (agent.offers().offer(LOOPBACK_PORT)).action("offer a stream")?;
        Ok(Arc::new(OwnedFd::from(stream).into()))
    }

    /// Until the present stream ends.
    fn receive(self: &Arc<Self>) -> Result<()> {
        let (carrier, stream) = (self.clone(), lock(&self.stream).clone());
        spawn_thread(move || carrier.incoming.receive(&stream)).map(drop)
    }
}

impl Write for &Carrier {
    /// A packet is lost with its stream.
    fn write(&mut self, packet: &[u8]) -> io::Result<usize> {
        let stream = lock(&self.stream).clone();
        let _ = (&*stream).write_all(packet);
        Ok(packet.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn forward_ports(loopback: Loopback, stop: PipeReader, agent: Arc<Agent>) -> Result<()> {
    spawn_thread(move || loopback.forward(&stop, |address| dial(&agent, address))).map(drop)
}

fn dial(agent: &Agent, address: SocketAddr) -> Option<OwnedFd> {
    let stream = agent.offers().offer(DIAL_PORT).ok()?;
    agent.call(Request::Dial(address)).ok()?;
    Some(stream.into())
}
