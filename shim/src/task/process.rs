//! One process of a container: its first, or an exec.

use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use containerd_shim_protos::api::Status;
use crossbeam_channel::{Receiver, Sender};

use crate::error::{already_finished, wrong_state};
use crate::helper::{Job, Launched};
use crate::reaper::Child;
use crate::record::Ending;
use crate::stdio::{Names, Streams};

pub struct Process {
    pub names: Names,
    life: Mutex<Life>,
    /// Nothing is ever sent. It disconnects when the process has ended.
    ended: Receiver<()>,
}

/// Never locked for long, so that `State` and `Kill` answer whatever else is under way.
pub struct Life {
    pub status: Status,
    pub pid: u32,
    pub ending: Option<Ending>,
    pub streams: Streams,
    child: Option<Child>,
    unended: Option<Sender<()>>,
}

impl Process {
    pub fn new(names: Names, namespace: &str, id: &str) -> Result<Self> {
        let (unended, ended) = crossbeam_channel::bounded(0);
        let life = Mutex::new(Life {
            status: Status::CREATED,
            pid: 0,
            ending: None,
            streams: Streams::open(&names, namespace, id)?,
            child: None,
            unended: Some(unended),
        });
        Ok(Self { names, life, ended })
    }

    pub fn life(&self) -> MutexGuard<'_, Life> {
        self.life.lock().unwrap()
    }

    /// Has `launch` make the process, and connects its streams.
    pub fn launch(&self, launch: impl FnOnce([OwnedFd; 3]) -> Result<Launched>) -> Result<Child> {
        let stdio = self.life().streams.connect()?;
        let Launched { child, terminal } = launch(stdio)?;
        let mut life = self.life();
        (life.pid, life.child) = (child.pid(), Some(child.clone()));
        if let Some(master) = terminal {
            life.streams.attach(master)?;
        }
        Ok(child)
    }

    pub fn signal(&self, signal: i32) -> Result<()> {
        let life = self.life();
        match &life.child {
            Some(child) if !child.handle.has_exited()? => Ok(child.handle.signal(signal)?),
            None if life.ending.is_none() => Err(wrong_state("process not created")),
            _ => already_finished(signal),
        }
    }

    /// Releases those who wait. Only the first ending counts.
    pub fn end(&self, ending: Ending) -> Ending {
        self.end_with(ending, drop)
    }

    /// `announce` gets the pid, and runs before anyone can see the change.
    pub fn end_with(&self, ending: Ending, announce: impl FnOnce(u32)) -> Ending {
        let mut life = self.life();
        announce(life.pid);
        (life.status, life.child, life.unended) = (Status::STOPPED, None, None);
        *life.ending.get_or_insert(ending)
    }

    /// The ending, unless `abandon` yields or disconnects first.
    pub fn wait<T>(&self, abandon: &Receiver<T>) -> Option<Ending> {
        crossbeam_channel::select! {
            recv(self.ended) -> _ => {}
            recv(abandon) -> _ => {}
        }
        self.life().ending
    }

    pub fn close_streams(&self) {
        let streams = std::mem::take(&mut self.life().streams);
        streams.close();
    }
}

pub struct Exec {
    pub process: Arc<Process>,
    /// Taken by the start, which holds the lock to its end.
    pub pending: Mutex<Option<Job>>,
}
