//! Keeps the guest's network like the namespace that the engine sees.

use std::fs::File;
use std::io::PipeWriter;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use runtier_container::Context;
use runtier_network::{Changes, Layer, Loopback, Restraint, Settings, Topology, Uplink, resolver};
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
    /// Ports are forwarded for as long as this is open.
    forwarding: Mutex<Option<PipeWriter>>,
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
        let forwarding = match self.layer {
            Layer::Ethernet => carry_packets(self.loopback, &agent).map(|()| None)?,
            Layer::Ip => Some(forward_ports(self.loopback, agent.clone())?),
        };
        let network = Arc::new(Network {
            agent,
            uplink: Mutex::new((self.uplink, None)),
            forwarding: Mutex::new(forwarding),
        });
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

    /// For a guest that has let go of all that it was offered.
    pub fn reconnect(mut self) -> Result<()> {
        self.1.1 = None;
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

fn carry_packets(loopback: Loopback, agent: &Agent) -> Result<()> {
    let stream = (agent.offers().offer(LOOPBACK_PORT)).action("offer a stream")?;
    let joint = Arc::new((loopback, File::from(OwnedFd::from(stream))));
    for carry in [Loopback::send, Loopback::receive] {
        let joint = joint.clone();
        spawn_thread(move || carry(&joint.0, &joint.1))?;
    }
    Ok(())
}

fn forward_ports(loopback: Loopback, agent: Arc<Agent>) -> Result<PipeWriter> {
    let (stop, forwarding) = std::io::pipe().action("create a pipe")?;
    spawn_thread(move || loopback.forward(&stop, |address| dial(&agent, address)))?;
    Ok(forwarding)
}

fn dial(agent: &Agent, address: SocketAddr) -> Option<OwnedFd> {
    let stream = agent.offers().offer(DIAL_PORT).ok()?;
    agent.call(Request::Dial(address)).ok()?;
    Some(stream.into())
}
