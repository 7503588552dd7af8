//! The guest's processes that the host has a pid for: its containers and its execs.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use runtier_protocol::{Identity, ProcessKey};

use super::share_entries::Entry;
use crate::backend::footprint::lock;
use crate::model::guest_error::{Error, Result};

/// Names a process for as long as its proxy lasts. It is its first key, which a snapshot may change.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(ProcessKey);

impl Ticket {
    pub const SANDBOX: Self = Self(ProcessKey::FIRST);
}

pub struct Processes {
    table: Mutex<BTreeMap<Ticket, Process>>,
    one_left: Condvar,
}

struct Process {
    /// Absent for an exec whose guest has been replaced.
    key: Option<ProcessKey>,
    container: Option<Container>,
}

#[derive(Clone)]
pub struct Container {
    pub identity: Identity,
    pub entries: Vec<Arc<Entry>>,
    pub oom_score: Option<i32>,
    pub is_started: bool,
    pub is_paused: bool,
    /// While it waits for its processes to come from a snapshot, the guest's ends of its streams.
    pub waiting: Option<Arc<[OwnedFd; 3]>>,
}

impl Container {
    pub fn new(identity: Identity, entries: Vec<Arc<Entry>>) -> Self {
        Self {
            identity,
            entries,
            oom_score: None,
            is_started: false,
            is_paused: false,
            waiting: None,
        }
    }

    pub fn should_run(&self) -> bool {
        self.is_started && !self.is_paused
    }
}

impl Processes {
    pub fn of(sandbox: Container) -> Self {
        let processes = Self {
            table: Mutex::default(),
            one_left: Condvar::new(),
        };
        processes.insert(ProcessKey::FIRST, Some(sandbox));
        processes
    }

    pub fn insert(&self, key: ProcessKey, container: Option<Container>) -> Ticket {
        let (ticket, key) = (Ticket(key), Some(key));
        lock(&self.table).insert(ticket, Process { key, container });
        ticket
    }

    pub fn remove(&self, ticket: Ticket) {
        let removed = lock(&self.table).remove(&ticket);
        self.one_left.notify_all();
        drop(removed);
    }

    pub fn key(&self, ticket: Ticket) -> Result<ProcessKey> {
        (lock(&self.table).get(&ticket).and_then(|it| it.key)).ok_or_else(not_running)
    }

    /// The newest with that ID: the proxy process of an older one may not have been missed yet.
    pub fn member(&self, id: &str) -> Result<Ticket> {
        let has_id = |it: &Container| it.identity.id == id;
        let table = lock(&self.table);
        let found = (table.iter()).rfind(|(_, it)| it.container.as_ref().is_some_and(has_id));
        found.map(|(ticket, _)| *ticket).ok_or_else(not_running)
    }

    pub fn change(&self, ticket: Ticket, change: impl FnOnce(&mut Container)) {
        let mut table = lock(&self.table);
        if let Some(container) = table.get_mut(&ticket).and_then(|it| it.container.as_mut()) {
            change(container);
        }
    }

    pub fn is_waiting(&self, ticket: Ticket) -> bool {
        let table = lock(&self.table);
        (table.get(&ticket).and_then(|it| it.container.as_ref()))
            .is_some_and(|it| it.waiting.is_some())
    }

    /// The sandbox's own comes first.
    pub fn containers(&self) -> Vec<(ProcessKey, Container)> {
        let table = lock(&self.table);
        (table
            .values()
            .filter_map(|it| it.key.zip(it.container.clone())))
        .collect()
    }

    /// Those that have proxy processes.
    pub fn attended(&self) -> Vec<Ticket> {
        lock(&self.table).keys().skip(1).copied().collect()
    }

    pub fn has_execs(&self) -> bool {
        lock(&self.table).values().any(|it| it.container.is_none())
    }

    pub fn is_alone(&self) -> bool {
        lock(&self.table).len() == 1
    }

    pub fn wait_until_alone(&self, limit: Duration) {
        drop((self.one_left).wait_timeout_while(lock(&self.table), limit, |table| table.len() > 1));
    }

    /// Another guest has taken the place of theirs, and has those in `keys` under new ones.
    pub fn rekey(&self, keys: &BTreeMap<ProcessKey, ProcessKey>) {
        for process in lock(&self.table).values_mut() {
            process.key = process.key.and_then(|old| keys.get(&old).copied());
            (process.container.iter_mut()).for_each(|it| it.waiting = None);
        }
    }
}

fn not_running() -> Error {
    Error::Reported("container not running".into())
}
