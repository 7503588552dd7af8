//! Serves the runtime's later commands, with a thread for each connection.

use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use runtier_container::Context;
use runtier_container::channel::send_descriptor;
use runtier_protocol::{Answer, NewProcess, ProcessKey, Request, receive, send};

use super::Guest;
use super::agent::{Event, out_of_turn};
use crate::vm::control::{HELLO, Order, Report};
use crate::vm::error::{Error, Result};
use crate::vm::proxy::{Prompt, spawn_thread};

/// How long the end of the guest waits for execs to deliver their last output.
const EXEC_GRACE: Duration = Duration::from_secs(5);
const ACCEPT_RETRY: Duration = Duration::from_millis(100);

pub struct Desk {
    guest: Guest,
    container: ProcessKey,
    execs: Mutex<usize>,
    exec_ended: Condvar,
}

impl Desk {
    pub fn open(listener: UnixListener, guest: Guest, container: ProcessKey) -> Result<Arc<Self>> {
        let desk = Arc::new(Self {
            guest,
            container,
            execs: Mutex::new(0),
            exec_ended: Condvar::new(),
        });
        let shared = desk.clone();
        spawn_thread(move || {
            for client in listener.incoming() {
                let desk = shared.clone();
                match client {
                    // Without a thread the connection closes, which tells the client.
                    Ok(client) => drop(spawn_thread(move || desk.serve(&client))),
                    Err(_) => std::thread::sleep(ACCEPT_RETRY),
                }
            }
        })?;
        Ok(desk)
    }

    /// Lets the execs finish, once the container's output has ended.
    pub fn close(&self) -> Result<()> {
        // A guest that dies also ends its streams, and output cut short must not look like success.
        self.guest.agent.call(Request::Signal(self.container, 0))?;
        let execs = self.execs.lock().expect("a panic ends the process");
        let ended = &self.exec_ended;
        drop(ended.wait_timeout_while(execs, EXEC_GRACE, |count| *count > 0));
        Ok(())
    }

    fn serve(&self, client: &UnixStream) {
        if let Ok(order) = HELLO.exchange(client).and_then(|()| receive(client))
            && let Err(error) = self.carry_out(order, client)
        {
            let _ = send(client, &Report::Failed(error.to_string()));
        }
    }

    fn carry_out(&self, order: Order, client: &UnixStream) -> Result<()> {
        let reply = |report| send(client, &report).map_err(Error::Supervisor);
        let done = |request| self.guest.agent.call(request).map(|_| Report::Done);
        reply(match order {
            Order::Signal(signal) => done(Request::Signal(self.container, signal))?,
            Order::SignalAll(signal) => done(Request::SignalAll(self.container, signal))?,
            Order::Update(limits) => done(Request::Update(self.container, limits))?,
            Order::Size => Report::Size(self.guest.hardware.size()),
            Order::Resize(size) => Report::Size(self.guest.hardware.resize(size)?),
            Order::Stats => match self.guest.agent.call(Request::Stats(self.container))? {
                Answer::Stats(stats) => Report::Stats(stats),
                _ => return Err(out_of_turn()),
            },
            Order::WatchOom => {
                reply(Report::Done)?;
                let watcher = client.try_clone().action("keep the connection")?;
                return self.guest.agent.watch_oom(self.container, watcher);
            }
            Order::Exec(process) => {
                *self.execs.lock().expect("a panic ends the process") += 1;
                let outcome = self.exec(process, client);
                *self.execs.lock().expect("a panic ends the process") -= 1;
                self.exec_ended.notify_all();
                return outcome;
            }
        })
    }

    /// Lasts as long as the stand-in does. The process does not outlive it.
    fn exec(&self, process: NewProcess, stand_in: &UnixStream) -> Result<()> {
        let reply = |report| send(stand_in, &report).map_err(Error::Supervisor);
        let for_exit = stand_in.try_clone().action("keep the connection")?;
        let exited = move |event| {
            if let Event::Exited(status) = event {
                let _ = send(&for_exit, &Report::Exited(status));
            }
        };
        self.guest.network.try_to_catch_up();
        let (key, streams) = self.guest.agent.expect_process(exited)?;
        let attend = || {
            reply(Report::Done)?;
            for stream in streams {
                send_descriptor(stand_in, b"null", stream.as_fd())?;
            }
            reply(Report::Launched(self.guest.agent.launch(
                Request::Exec {
                    container: self.container,
                    key,
                    process,
                },
            )?))?;
            while let Ok(prompt) = receive::<Prompt>(stand_in) {
                let _ = self.guest.agent.call(prompt.request(key));
            }
            Ok(())
        };
        let outcome = attend();
        self.guest.agent.abandon(key);
        outcome
    }
}
