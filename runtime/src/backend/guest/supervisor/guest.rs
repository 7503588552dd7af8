//! What the supervisor's threads share once the guest is up.

use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use runtier_protocol::{ProcessKey, Request, WindowSize};

use super::agent::{Agent, Event};
use super::machine::Machine;
use super::network::Network;
use super::share_entries::ShareEntries;
use crate::host::relay::Relay;
use crate::model::Tier;
use crate::model::guest_error::Result;

/// The guest, once it is up.
pub struct Guest {
    pub agent: Arc<Agent>,
    pub tier: Tier,
    pub machine: Box<dyn Machine>,
    pub network: Arc<Network>,
    pub share: ShareEntries,
    pub tell: Sender<News>,
    pub saving: Mutex<()>,
    /// The first process's standard streams.
    pub relays: OnceLock<[Weak<Relay>; 3]>,
}

impl Guest {
    pub fn start(&self, container: ProcessKey, window: Option<WindowSize>) -> Result<()> {
        if let Some(size) = window {
            let _ = self.agent.call(Request::Resize(container, size));
        }
        // Some engines add the interfaces only after `create`.
        self.network.catch_up()?;
        self.agent.call(Request::Start(container)).map(drop)
    }
}

/// What has happened to the workload, or why nothing more will be known.
pub type News = Result<Event>;
