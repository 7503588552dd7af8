//! Serves the runtime's later commands, with a thread for each connection.

use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

use runtier_container::{Context, Module};
use runtier_protocol::{ProcessKey, Request, receive, send};

use super::attend::Attendance;
use super::guest::Guest;
use super::late_output::LateOutput;
use super::network::Network;
use super::processes::Ticket;
use crate::backend::footprint::{lock, spawn_thread};
use crate::backend::guest::control::{HELLO, Order, Report, json, receive_descriptor, reply};
use crate::backend::guest::module;
use crate::model::guest_error::{Error, Result};

/// How long the end of the guest waits for proxy processes to deliver their last output.
const PROXY_GRACE: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct OrderServer {
    guest: Arc<Guest>,
    late_output: LateOutput,
}

impl OrderServer {
    pub fn open(listener: UnixListener, guest: Arc<Guest>) -> Result<Arc<Self>> {
        let server = Arc::new(Self {
            guest,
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
        for ticket in self.guest.processes.attended() {
            match self
                .guest
                .call(ticket, |key| Request::Signal(key, libc::SIGKILL))
            {
                // It has just ended.
                Err(_) if self.guest.processes.key(ticket).is_err() => {}
                outcome => drop(outcome?),
            }
        }
        self.guest.processes.wait_until_alone(PROXY_GRACE);
        self.late_output.wait(PROXY_GRACE);
        Ok(())
    }

    pub fn network(&self) -> &Network {
        &self.guest.network
    }

    fn serve(&self, client: &UnixStream) {
        if let Ok(order) = HELLO.exchange(client).and_then(|()| receive(client))
            && let Err(error) = self.carry_out(order, Ticket::SANDBOX, None, client)
        {
            let _ = send(client, &Report::Failed(error.to_string()));
        }
    }

    fn carry_out(
        &self,
        order: Order,
        container: Ticket,
        module: Option<Module>,
        client: &UnixStream,
    ) -> Result<()> {
        let (guest, late_output) = (&*self.guest, &self.late_output);
        let attendance = Attendance {
            guest,
            late_output,
            proxy: client,
            module: module.into(),
        };
        let is_await = matches!(order, Order::Await { .. });
        match order {
            Order::Within(id, order) => {
                return self.carry_out(
                    *order,
                    guest.processes.member(&id)?,
                    attendance.module.take(),
                    client,
                );
            }
            Order::Module(new, order) => {
                let module = module::receive(client, new)?;
                return self.carry_out(*order, container, Some(module), client);
            }
            Order::Size => return reply(client, &Report::Size(guest.machine.resize(None)?)),
            Order::Resize(size) => {
                let _turn = lock(&guest.saving);
                return reply(client, &Report::Size(guest.machine.resize(Some(size))?));
            }
            Order::Stats => return reply(client, &Report::Stats(guest.stats(container)?)),
            Order::Census => return reply(client, &Report::Census(json(&guest.census()?)?)),
            Order::Save { stays_frozen } => return guest.save(client, stays_frozen),
            Order::WatchOom => {
                reply(client, &Report::Done)?;
                let watcher = client.try_clone().action("keep the connection")?;
                let _turn = guest.agent.turn();
                return (guest.agent).watch_oom(guest.processes.key(container)?, watcher);
            }
            Order::Exec(process) => return attendance.exec(container, process),
            Order::Join { container, sources } | Order::Await { container, sources } => {
                let sources = sources.parse().map_err(Error::Supervisor)?;
                return attendance.admit(container, sources, is_await);
            }
            Order::Start(window) => guest.start(container, window, true)?,
            Order::Signal(signal) => {
                drop(guest.call(container, |key| Request::Signal(key, signal))?)
            }
            Order::SignalAll(signal) => {
                guest.call(container, |key| Request::SignalAll(key, signal))?;
            }
            Order::Freeze(frozen) => guest.set_frozen(container, frozen)?,
            Order::Update(limits) => {
                drop(guest.call(container, |key| Request::Update(key, limits))?)
            }
            Order::Suspend => {
                reply(client, &Report::Done)?;
                guest.suspend(&receive_descriptor(client)?, None)?;
            }
            Order::Wake => guest.snapshots()?.wake()?,
            Order::Snapshot { room } => guest.snapshot(client, room)?,
            Order::Replace(how) => {
                guest.replace(client, how.parse().map_err(Error::Supervisor)?)?
            }
        }
        reply(client, &Report::Done)
    }
}
