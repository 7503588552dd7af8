//! What the supervisor's threads share once the guest is up.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use runtier_container::cgroup::Stats;
use runtier_protocol::{Answer, Json, ProcessKey, Request, WindowSize};

use super::agent::{Agent, Event, out_of_turn};
use super::machine::{Machine, Snapshots};
use super::network::Network;
use super::processes::{Processes, Ticket};
use super::share_entries::ShareEntries;
use crate::backend::footprint::lock;
use crate::backend::guest::control::json;
use crate::host::relay::Relay;
use crate::model::Tier;
use crate::model::guest_error::{Error, Result, refuse};

/// The guest, once it is up.
pub struct Guest {
    pub agent: Arc<Agent>,
    pub tier: Tier,
    pub machine: Box<dyn Machine>,
    pub network: Arc<Network>,
    pub share: ShareEntries,
    pub tell: Sender<News>,
    pub processes: Processes,
    /// Held while the guest is saved, suspended or replaced, and by whatever must not happen meanwhile.
    /// It comes before the network, and that before the agent's calls.
    pub saving: Mutex<()>,
    /// As they were when the guest was last suspended.
    pub last_stats: Mutex<BTreeMap<ProcessKey, Json>>,
    /// The first process's standard streams.
    pub relays: OnceLock<[Weak<Relay>; 3]>,
}

impl Guest {
    /// About a process, whose key may change until the call is under way.
    pub fn call(
        &self,
        ticket: Ticket,
        request: impl FnOnce(ProcessKey) -> Request,
    ) -> Result<Answer> {
        let turn = self.agent.turn();
        let key = self.processes.key(ticket)?;
        match request(key) {
            request if !self.processes.is_waiting(ticket) => turn.call(request),
            Request::Signal(_, signal) | Request::SignalAll(_, signal) => {
                if [libc::SIGKILL, libc::SIGTERM, libc::SIGINT].contains(&signal) {
                    self.agent
                        .end(key, 128 + u8::try_from(signal).expect("one of those"));
                    // This ends its streams.
                    self.processes.change(ticket, |it| it.waiting = None);
                }
                Ok(Answer::Done)
            }
            Request::Start(_) => Ok(Answer::Done),
            _ => Err(is_waiting()),
        }
    }

    pub fn start(
        &self,
        container: Ticket,
        window: Option<WindowSize>,
        after_an_engine: bool,
    ) -> Result<()> {
        if let Some(size) = window {
            let _ = self.call(container, |key| Request::Resize(key, size));
        }
        let _turn = lock(&self.saving);
        // Some engines add the interfaces only after `create`.
        if after_an_engine {
            self.network.catch_up()?;
        }
        self.call(container, Request::Start)?;
        self.processes.change(container, |it| it.is_started = true);
        Ok(())
    }

    pub fn set_frozen(&self, container: Ticket, frozen: bool) -> Result<()> {
        let _turn = lock(&self.saving);
        let set = |frozen| self.call(container, |key| Request::Freeze(key, frozen));
        set(frozen).inspect_err(|error| {
            // The agent may yet get to it, and nobody would know that the container is frozen.
            if frozen && matches!(error, Error::Silent(_)) {
                let _ = set(false);
            }
        })?;
        self.processes.change(container, |it| it.is_paused = frozen);
        Ok(())
    }

    /// It does not wake the guest.
    pub fn stats(&self, container: Ticket) -> Result<Json> {
        let turn = self.agent.turn();
        let key = self.processes.key(container)?;
        let is_suspended = self
            .machine
            .snapshots()
            .is_some_and(Snapshots::is_suspended);
        match lock(&self.last_stats).get(&key) {
            Some(stats) if is_suspended => return Ok(stats.clone()),
            _ if self.processes.is_waiting(container) => return json(&Stats::default()),
            _ => {}
        }
        stats_in(turn.call(Request::Stats(key))?)
    }

    pub fn snapshots(&self) -> Result<&dyn Snapshots> {
        (self.machine.snapshots()).map_or_else(|| refuse(self.tier, "snapshots"), Ok)
    }
}

pub fn stats_in(answer: Answer) -> Result<Json> {
    match answer {
        Answer::Stats(stats) => Ok(stats),
        _ => Err(out_of_turn()),
    }
}

pub fn is_waiting() -> Error {
    Error::Reported(
        "the container starts from a snapshot once the rest of its pod has been created".into(),
    )
}

/// What has happened to the workload, or why nothing more will be known.
pub type News = Result<Event>;
