//! Keeps the guest's network like the namespace that the engine sees.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use runtier_container::Context;
use runtier_network::{Changes, Loopback, Restraint, Topology, Uplink};
use runtier_protocol::{LOOPBACK_PORT, Request};

use super::agent::Agent;
use crate::backend::footprint::{lock, spawn_thread};
use crate::backend::vm::control::json;
use crate::model::vm_error::Result;

/// The host's side, before there is a guest.
pub struct Tapped {
    uplink: Uplink,
    loopback: Loopback,
    changes: Changes,
}

pub struct Network {
    agent: Arc<Agent>,
    /// With what the guest was last told. Held while it is told, so that it hears things in order.
    uplink: Mutex<(Uplink, Option<Topology>)>,
}

impl Tapped {
    /// Takes the caller's namespace, and returns the tap for the VMM.
    pub fn open(restraint: Restraint) -> Result<(Self, OwnedFd)> {
        let (uplink, loopback, tap) = Uplink::open(restraint)?;
        let changes = Changes::watch(restraint != Restraint::Policy)?;
        let tapped = Self {
            uplink,
            loopback,
            changes,
        };
        Ok((tapped, tap))
    }

    pub fn connect(self, agent: Arc<Agent>) -> Result<Arc<Network>> {
        let stream = agent
            .offers()
            .offer(LOOPBACK_PORT)
            .action("offer a stream")?;
        let stream = File::from(OwnedFd::from(stream));
        let joint = Arc::new((self.loopback, stream));
        for carry in [Loopback::send, Loopback::receive] {
            let joint = joint.clone();
            spawn_thread(move || carry(&joint.0, &joint.1))?;
        }
        let network = Arc::new(Network {
            agent,
            uplink: Mutex::new((self.uplink, None)),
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
        let (uplink, told) = &mut *lock(&self.uplink);
        let now = uplink.survey()?;
        if told.take().as_ref() != Some(&now) {
            for warning in self.agent.launch(Request::Network(json(&now)?))? {
                log::warn!("{warning}");
            }
        }
        *told = Some(now);
        Ok(())
    }

    /// A workload that is running may be in the way, for example with a link of the same name.
    pub fn try_to_catch_up(&self) {
        if let Err(error) = self.catch_up() {
            log::warn!("update the guest's network: {error}");
        }
    }
}
