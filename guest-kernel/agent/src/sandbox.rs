//! The guest's containers and processes, and the requests that act on them.

use std::collections::BTreeMap;
use std::os::fd::AsFd;

use anyhow::{Context, Result, ensure};
use runtier_protocol::{Answer, Json, Notice, ProcessKey, Request};
use rustix::event::{PollFd, PollFlags};

use crate::kernel::{Container, Kernel, Process, ProcessOf};
use crate::modules::Modules;
use crate::stdio::{Stdio, Streams};
use crate::warnings;

/// Every container is in a pid namespace, whose first process adopts its orphans. So the agent's
/// only children that can exit are the ones here.
pub struct Sandbox<K: Kernel> {
    kernel: K,
    containers: BTreeMap<ProcessKey, K::Container>,
    children: BTreeMap<ProcessKey, ProcessOf<K>>,
    /// These outlive their processes until the output has been delivered.
    streams: BTreeMap<ProcessKey, Stdio>,
    modules: Modules,
}

impl<K: Kernel> Sandbox<K> {
    pub fn on(kernel: K) -> Self {
        Self {
            kernel,
            containers: BTreeMap::new(),
            children: BTreeMap::new(),
            streams: BTreeMap::new(),
            modules: Modules::default(),
        }
    }

    pub fn serve(&mut self, request: Request) -> Result<Answer> {
        const STOPPED: &str = "the container has stopped";
        match request {
            Request::Create(key, new) => {
                let (streams, io) =
                    Streams::connect(key, &mut self.kernel, self.modules.take(key)?)?;
                let others: Vec<_> = self.containers.values().collect();
                let (container, (first, terminal)) = self.kernel.create(key, new, io, &others)?;
                let stdio = streams.join(terminal)?;
                self.containers.insert(key, container);
                return Ok(self.keep(key, first, stdio));
            }
            Request::Exec {
                container,
                key,
                process,
            } => {
                let (streams, io) =
                    Streams::connect(key, &mut self.kernel, self.modules.take(key)?)?;
                let first = self.children.get(&container).context(STOPPED)?;
                let container = self.containers.get(&container).context(STOPPED)?;
                // The agent would wait for the new process, and the whole guest for the agent.
                ensure!(
                    !container.is_frozen(),
                    "cannot exec in a container that is frozen in its guest"
                );
                let (process, terminal) = container.exec(first, &process, io)?;
                return Ok(self.keep(key, process, streams.join(terminal)?));
            }
            Request::Stats(key) => {
                let stats = self.containers.get(&key).context(STOPPED)?.stats();
                return Ok(Answer::Stats(Json::of(&stats)?));
            }
            Request::Freeze(key, frozen) => {
                (self.containers.get_mut(&key).context(STOPPED)?).set_frozen(frozen)?;
            }
            Request::Start(key) => self.containers.get_mut(&key).context(STOPPED)?.start()?,
            // As on the host, a signal that comes just too late is not an error.
            Request::Signal(key, signal) => {
                if let Some(process) = self.children.get(&key) {
                    process.signal(signal)?;
                }
            }
            Request::SignalAll(key, signal) => {
                if let Some(container) = self.containers.get(&key) {
                    container.signal_all(signal)?;
                }
            }
            Request::Resize(key, size) => {
                let stdio = self.streams.get(&key).context("the process has exited")?;
                stdio.resize(size)?;
            }
            Request::Reconnect(key) => {
                Stdio::reconnect(self.streams.get_mut(&key), key, &mut self.kernel);
            }
            Request::Update(key, resources) => {
                let container = self.containers.get(&key).context(STOPPED)?;
                container.set_limits(&resources.parse()?)?;
            }
            Request::Detach => {
                (self.containers.values_mut()).try_for_each(Container::prepare_to_be_saved)?;
                for (key, stdio) in &mut self.streams {
                    stdio.detach(*key == ProcessKey::FIRST);
                }
                return self.kernel.serve(request);
            }
            Request::Attach => {
                let first = self.streams.get_mut(&ProcessKey::FIRST).context(STOPPED)?;
                first.attach(ProcessKey::FIRST, &mut self.kernel)?;
            }
            Request::Adopt(key, identity) => {
                let execs =
                    (self.streams.iter_mut()).filter(|it| !self.containers.contains_key(it.0));
                execs.for_each(|(_, stdio)| stdio.detach(false));
                let container = self.containers.get_mut(&key).context(STOPPED)?;
                self.kernel.adopt(container, identity)?;
            }
            Request::Module(key, module) => return self.modules.expect(key, module),
            Request::Upload(upload, bytes) => self.modules.append(upload, &bytes)?,
            other => return self.kernel.serve(other),
        }
        Ok(Answer::Done)
    }

    fn keep(&mut self, key: ProcessKey, process: ProcessOf<K>, stdio: Stdio) -> Answer {
        self.children.insert(key, process);
        self.streams.insert(key, stdio);
        warnings::answer()
    }

    pub fn waits(&self) -> impl Iterator<Item = PollFd<'_>> {
        let streams = self.streams.values().flat_map(Stdio::waits);
        let children = self.children.values().map(AsFd::as_fd);
        let kills = self.containers.values().filter_map(Container::oom_events);
        streams.chain((children.chain(kills)).map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)))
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
            let is_ready = container.oom_events().is_some() && ready.next() == Some(true);
            if (is_ready || !exited.is_empty()) && container.take_oom() {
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
