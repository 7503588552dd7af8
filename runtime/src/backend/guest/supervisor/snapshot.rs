//! The supervisor's side of a suspension and of a snapshot.

use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use runtier_protocol::{ProcessKey, Request};

use super::guest::{Guest, is_waiting, stats_in};
use super::processes::Container;
use crate::backend::footprint::{lock, release_free_heap};
use crate::backend::guest::control::{Census, Report, Resident, json, reply};
use crate::model::Counters;
use crate::model::guest_error::{Error, Result};

/// What changes when anything happens in a guest, short of its own computing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Activity {
    pub calls: u64,
    pub traffic: u64,
}

impl Guest {
    pub fn census(&self) -> Result<Census> {
        let resident = |(key, container): (ProcessKey, Container)| Resident {
            id: container.identity.id,
            key,
            entries: container.entries.iter().map(|it| it.name()).collect(),
            is_waiting: container.waiting.is_some(),
        };
        Ok(Census {
            size: self.machine.resize(None)?,
            counters: Counters {
                processes: self.agent.last_process(),
                entries: self.share.made(),
            },
            containers: self.live_containers().into_iter().map(resident).collect(),
        })
    }

    /// Without those whose proxy process is still delivering their last output.
    pub fn live_containers(&self) -> Vec<(ProcessKey, Container)> {
        let mut containers = self.processes.containers();
        containers.retain(|(key, _)| self.agent.is_running(*key));
        containers
    }

    pub fn skip_to(&self, counters: Counters) {
        self.agent.skip_to(counters.processes);
        self.share.skip_to(counters.entries);
    }

    /// With `last`, it does nothing if anything has happened since.
    pub fn suspend(&self, folder: &OwnedFd, last: Option<Activity>) -> Result<()> {
        let snapshots = self.snapshots()?;
        let _turn = lock(&self.saving);
        let network = self.network.hold();
        let calls = self.agent.hold_calls();
        if snapshots.is_suspended() || last.is_some_and(|it| it.calls != self.agent.activity()) {
            return Ok(());
        }
        let mut containers = self.live_containers();
        containers.retain(|(_, container)| container.waiting.is_none());
        let stats = |(key, _)| Ok((key, stats_in(calls.call(Request::Stats(key))?)?));
        *lock(&self.last_stats) = containers.into_iter().map(stats).collect::<Result<_>>()?;
        calls.call(Request::WriteBack)?;
        snapshots.suspend(folder, &network.topology(), last.map(|it| it.traffic))?;
        release_free_heap();
        Ok(())
    }

    /// The containers are saved frozen, so that a copy runs only once its clock, entropy and network are right.
    pub fn snapshot(&self, client: &UnixStream, room: u64) -> Result<()> {
        let snapshots = self.snapshots()?;
        let _turn = lock(&self.saving);
        let (containers, census) = (self.live_containers(), self.census()?);
        for (_, container) in &containers {
            if container.waiting.is_some() {
                return Err(is_waiting());
            }
            if !container.is_started {
                let id = &container.identity.id;
                return Err(Error::Reported(format!(
                    "container {id} has not been started"
                )));
            }
        }
        let _network = self.network.hold();
        let calls = self.agent.hold_calls();
        let freeze = |key: &ProcessKey, frozen| calls.call(Request::Freeze(*key, frozen)).map(drop);
        let saved = (containers.iter().try_for_each(|(key, _)| freeze(key, true)))
            // Or each copy would write those pages over whatever its volume has by then.
            .and_then(|()| calls.call(Request::WriteBack))
            .and_then(|_| reply(client, &Report::Done))
            .and_then(|()| snapshots.snapshot(client, room, &Report::Census(json(&census)?)));
        // This also fails if a container was just exiting, and so may not be in the snapshot.
        let thawed = containers.iter().map(|(key, it)| freeze(key, it.is_paused));
        thawed.fold(saved, Result::and)
    }
}
