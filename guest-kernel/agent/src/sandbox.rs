//! The guest's containers and processes, and the requests that act on them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use runtier_container::{Child, ProcessHandle};
use runtier_protocol::{Answer, Json, Notice, ProcessKey, Request};
use rustix::event::{PollFd, PollFlags};

use crate::container::Container;
use crate::network::Network;
use crate::stdio::Stdio;
use crate::volumes::{self, Volumes};
use crate::{settings, system, waking, warnings};

/// Every container is in a pid namespace, whose first process adopts its orphans. So the agent's
/// only children that can exit are the ones here.
#[derive(Default)]
pub struct Sandbox {
    containers: BTreeMap<ProcessKey, Container>,
    children: BTreeMap<ProcessKey, Child>,
    /// These outlive their processes until the output has been delivered.
    streams: BTreeMap<ProcessKey, Stdio>,
    network: Network,
    volumes: Volumes,
}

impl Sandbox {
    pub fn serve(&mut self, request: Request) -> Result<Answer> {
        match request {
            Request::Create(key, new) => {
                let container = Container::prepare(key, new, &mut self.volumes)?;
                let launched = Stdio::around(key, |io| {
                    container.create(io, |pid| self.network.attach(pid))
                })?;
                container.publish(launched.0.pid())?;
                self.containers.insert(key, container);
                return Ok(self.keep(key, launched));
            }
            Request::Exec {
                container,
                key,
                process,
            } => {
                let (first, container) = (self.process(container)?, self.container(container)?);
                let launched = Stdio::around(key, |io| container.exec(first, &process, io))?;
                return Ok(self.keep(key, launched));
            }
            Request::Stats(key) => {
                let stats = self.container(key)?.cgroup.stats();
                return Ok(Answer::Stats(Json::of(&stats)?));
            }
            Request::Network(topology) => {
                self.network.follow(topology.parse()?)?;
                let warnings = warnings::take();
                return Ok(Answer::Launched { warnings });
            }
            Request::Settings(values) => {
                settings::inherit(&values);
                let warnings = warnings::take();
                return Ok(Answer::Launched { warnings });
            }
            Request::CountMemory => return Ok(Answer::Memory(system::memory_mib())),
            Request::StartCpus(count) => system::start_cpus(count)?,
            Request::Wake { time, entropy } => {
                waking::wake(time, entropy)?;
                volumes::catch_up()?;
                self.network.disconnect();
            }
            Request::Freeze(key, true) => self.container(key)?.cgroup.freeze()?,
            Request::Freeze(key, false) => self.container(key)?.cgroup.thaw()?,
            Request::Start(key) => self.container(key)?.start()?,
            // As on the host, a signal that comes just too late is not an error.
            Request::Signal(key, signal) => {
                if let Ok(process) = self.process(key) {
                    process.signal(signal)?;
                }
            }
            Request::SignalAll(key, signal) => {
                if let Ok(container) = self.container(key) {
                    container.cgroup.signal_all(signal)?;
                }
            }
            Request::Resize(key, size) => {
                let stdio = self.streams.get(&key).context("the process has exited")?;
                stdio.resize(size)?;
            }
            Request::Reconnect(key) => Stdio::reconnect(self.streams.get_mut(&key), key),
            Request::Update(key, resources) => {
                let cgroup = &self.container(key)?.cgroup;
                cgroup.set_limits(&resources.parse()?)?;
            }
        }
        Ok(Answer::Done)
    }

    fn keep(&mut self, key: ProcessKey, (child, stdio): (Child, Stdio)) -> Answer {
        self.children.insert(key, child);
        self.streams.insert(key, stdio);
        let warnings = warnings::take();
        Answer::Launched { warnings }
    }

    fn container(&self, key: ProcessKey) -> Result<&Container> {
        let found = self.containers.get(&key);
        found.context("the container has stopped")
    }

    fn process(&self, key: ProcessKey) -> Result<&ProcessHandle> {
        let found = self.children.get(&key).map(Child::handle);
        found.context("the container has stopped")
    }

    pub fn waits(&self) -> impl Iterator<Item = PollFd<'_>> {
        let (containers, children) = (self.containers.values(), self.children.values());
        let streams = self.streams.values().flat_map(Stdio::waits);
        streams
            .chain(children.map(|child| PollFd::new(child.handle(), PollFlags::IN)))
            .chain(containers.map(|container| PollFd::new(&container.oom, PollFlags::IN)))
    }

    /// Does what has become possible. `ready` has a flag for each of [`Self::waits`].
    pub fn advance(&mut self, ready: &[bool]) -> Result<Vec<Notice>> {
        let mut ready = ready.iter().copied();
        for stdio in self.streams.values_mut() {
            stdio.advance(&mut ready);
        }
        let keys = self.children.keys().copied();
        let exited: Vec<_> = keys.filter(|_| ready.next() == Some(true)).collect();

        let mut notices = Vec::new();
        for (key, container) in &mut self.containers {
            // The kernel may announce a kill after the exit that it caused.
            let suspected = ready.next() == Some(true) || !exited.is_empty();
            if suspected && container.oom.take() {
                notices.push(Notice::OutOfMemory(*key));
            }
        }
        for process in exited {
            let child = self.children.remove(&process).expect("it was just listed");
            let status = u8::try_from(child.wait()?.status()).unwrap_or(u8::MAX);
            let is_exec = !self.containers.contains_key(&process);
            if (self.streams.get_mut(&process)).is_some_and(|stdio| stdio.finish(is_exec)) {
                notices.push(Notice::Outlived(process));
            }
            notices.push(Notice::Exited { process, status });
            self.containers.remove(&process);
        }
        self.streams
            .retain(|key, stdio| !stdio.is_idle() || self.children.contains_key(key));
        Ok(notices)
    }
}
