//! Serves the runtime's later commands, with a thread for each connection.

use std::collections::BTreeMap;
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use runtier_container::Context;
use runtier_container::channel::send_descriptor;
use runtier_protocol::{Answer, NewContainer, ProcessKey, Request, receive, send};

use super::agent::{Event, offer_streams, out_of_turn};
use super::guest::Guest;
use super::late_output::LateOutput;
use super::network::Network;
use crate::admission::guest::files::Source;
use crate::backend::footprint::{lock, spawn_thread};
use crate::backend::guest::control::{HELLO, Order, Report, receive_descriptor, reply};
use crate::backend::proxy::Prompt;
use crate::model::guest_error::{Error, Result};

/// How long the end of the guest waits for proxy processes to deliver their last output.
const PROXY_GRACE: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct OrderServer {
    guest: Arc<Guest>,
    /// The processes that have proxy processes, with the IDs of those that are containers.
    attended: Mutex<BTreeMap<ProcessKey, Option<String>>>,
    one_left: Condvar,
    late_output: LateOutput,
}

impl OrderServer {
    pub fn open(listener: UnixListener, guest: Arc<Guest>) -> Result<Arc<Self>> {
        let server = Arc::new(Self {
            guest,
            attended: Mutex::default(),
            one_left: Condvar::new(),
            late_output: LateOutput::default(),
        });
        let shared = server.clone();
        spawn_thread(move || {
            for client in listener.incoming() {
                let server = shared.clone();
                match client {
                    // Without a thread the connection closes, which tells the client.
                    Ok(client) => drop(spawn_thread(move || server.serve(&client))),
                    Err(_) => std::thread::sleep(ACCEPT_RETRY),
                }
            }
        })?;
        Ok(server)
    }

    /// Ends the members and lets the proxy processes finish, once the sandbox's own output has ended.
    pub fn close(&self) -> Result<()> {
        // A guest that dies also ends its streams, and output cut short must not look like success.
        self.guest
            .agent
            .call(Request::Signal(ProcessKey::FIRST, 0))?;
        let attended: Vec<_> = self.attended().keys().copied().collect();
        for key in attended {
            self.guest.agent.call(Request::Signal(key, libc::SIGKILL))?;
        }
        let remain = |attended: &mut BTreeMap<_, _>| !attended.is_empty();
        drop((self.one_left).wait_timeout_while(self.attended(), PROXY_GRACE, remain));
        self.late_output.wait(PROXY_GRACE);
        Ok(())
    }

    pub fn network(&self) -> &Network {
        &self.guest.network
    }

    fn attended(&self) -> MutexGuard<'_, BTreeMap<ProcessKey, Option<String>>> {
        lock(&self.attended)
    }

    fn serve(&self, client: &UnixStream) {
        if let Ok(order) = HELLO.exchange(client).and_then(|()| receive(client))
            && let Err(error) = self.carry_out(order, ProcessKey::FIRST, client)
        {
            let _ = send(client, &Report::Failed(error.to_string()));
        }
    }

    fn carry_out(&self, order: Order, container: ProcessKey, client: &UnixStream) -> Result<()> {
        let (guest, agent) = (&self.guest, &self.guest.agent);
        let done = |request| agent.call(request).map(|_| Report::Done);
        let report = match order {
            Order::Within(id, order) => return self.carry_out(*order, self.member(&id)?, client),
            Order::Start(window) => guest.start(container, window).map(|()| Report::Done)?,
            Order::Signal(signal) => done(Request::Signal(container, signal))?,
            Order::SignalAll(signal) => done(Request::SignalAll(container, signal))?,
            Order::Freeze(frozen) => {
                done(Request::Freeze(container, frozen)).inspect_err(|error| {
                    // The agent may yet get to it, and nobody would know that the container is frozen.
                    if frozen && matches!(error, Error::Silent(_)) {
                        let _ = done(Request::Freeze(container, false));
                    }
                })?
            }
            Order::Update(limits) => done(Request::Update(container, limits))?,
            Order::Size => Report::Size(guest.machine.resize(None)?),
            Order::Resize(size) => Report::Size(guest.machine.resize(Some(size))?),
            Order::Stats => match agent.call(Request::Stats(container))? {
                Answer::Stats(stats) => Report::Stats(stats),
                _ => return Err(out_of_turn()),
            },
            Order::Save { stays_frozen } => {
                return guest.save(client, stays_frozen, || self.attended().is_empty());
            }
            Order::WatchOom => {
                reply(client, &Report::Done)?;
                let watcher = client.try_clone().action("keep the connection")?;
                return agent.watch_oom(container, watcher);
            }
            Order::Exec(process) => {
                reply(client, &Report::Done)?;
                let exec = |key| Request::Exec {
                    container,
                    key,
                    process,
                };
                return self.attend(client, None, exec);
            }
            Order::Join { container, sources } => {
                reply(client, &Report::Done)?;
                let sources = sources.parse().map_err(Error::Supervisor)?;
                return self.admit(container, sources, client);
            }
        };
        reply(client, &report)
    }

    /// The newest with that ID: the proxy process of an older one may not have been missed yet.
    fn member(&self, id: &str) -> Result<ProcessKey> {
        let attended = self.attended();
        let found = attended.iter().rfind(|(_, own)| own.as_deref() == Some(id));
        let stopped = || Error::Reported("container not running".into());
        found.map(|(key, _)| *key).ok_or_else(stopped)
    }

    fn admit(&self, mut new: NewContainer, sources: Vec<Source>, proxy: &UnixStream) -> Result<()> {
        let add = |source| self.guest.share.add(source, &receive_descriptor(proxy)?);
        let entries = sources.into_iter().map(add).collect::<Result<Vec<_>>>()?;
        new.sources = entries.iter().map(|entry| entry.name.clone()).collect();
        let id = Some(new.id.clone());
        self.attend(proxy, id, |key| Request::Create(key, new))
    }

    /// Lasts as long as the proxy process does. The process does not outlive it.
    fn attend(
        &self,
        proxy: &UnixStream,
        id: Option<String>,
        launch: impl FnOnce(ProcessKey) -> Request,
    ) -> Result<()> {
        let (agent, for_events) = (&self.guest.agent, proxy.try_clone());
        let for_events = for_events.action("keep the connection")?;
        self.guest.network.try_to_catch_up();
        let is_outlived = Arc::new(AtomicBool::new(false));
        let outlived = is_outlived.clone();
        let key = agent.expect_process(move |event| {
            outlived.fetch_or(event == Event::Outlived, SeqCst);
            let report = match event {
                Event::Outlived => Report::Outlived,
                Event::OutOfMemory => Report::OutOfMemory,
                Event::Exited(status) => Report::Exited(status),
            };
            let _ = send(&for_events, &report);
        });
        self.attended().insert(key, id);
        let stay = || -> Result<()> {
            for stream in offer_streams(agent.offers(), key)? {
                send_descriptor(proxy, b"null", stream.as_fd())?;
            }
            // A checkpoint keeps the container frozen to its end.
            let turn = lock(&self.guest.saving);
            let warnings = agent.launch(launch(key))?;
            drop(turn);
            reply(proxy, &Report::Launched(warnings))?;
            while let Ok(prompt) = receive::<Prompt>(proxy) {
                if let Prompt::HandOver = prompt {
                    let ends = [receive_descriptor(proxy)?, receive_descriptor(proxy)?];
                    self.late_output.relay(agent, key, ends)?;
                    is_outlived.store(false, SeqCst);
                }
                let _ = agent.call(prompt.request(key));
            }
            Ok(())
        };
        // First, since a guest that has not answered will take as long over the rest.
        if let Err(error) = stay() {
            let _ = reply(proxy, &Report::Failed(error.to_string()));
        }
        agent.abandon(key);
        // Nobody takes the rest. Refused its connections, the guest discards it and blocks no writer.
        if is_outlived.load(SeqCst) {
            let _ = agent.call(Request::Reconnect(key));
        }
        self.attended().remove(&key);
        self.one_left.notify_all();
        Ok(())
    }
}
