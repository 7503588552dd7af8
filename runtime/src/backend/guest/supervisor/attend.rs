//! Stays with a proxy process, from the launch of its exec or member to its end.

use std::cell::Cell;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use oci_spec::runtime::Spec;
use runtier_container::channel::send_descriptor;
use runtier_container::{Context, Module};
use runtier_protocol::{NewContainer, NewProcess, ProcessKey, Request, receive, send};

use super::agent::{Event, offer_streams};
use super::guest::{Guest, is_waiting};
use super::late_output::LateOutput;
use super::processes::{Container, Ticket};
use crate::admission::guest::files::Source;
use crate::backend::footprint::lock;
use crate::backend::guest::control::{Report, identity, receive_descriptor, reply};
use crate::backend::guest::module;
use crate::backend::proxy::Prompt;
use crate::model::guest_error::{Error, Result};

pub struct Attendance<'a> {
    pub guest: &'a Guest,
    pub late_output: &'a LateOutput,
    pub proxy: &'a UnixStream,
    /// Until the guest has it.
    pub module: Cell<Option<Module>>,
}

impl Attendance<'_> {
    pub fn exec(&self, container: Ticket, process: NewProcess) -> Result<()> {
        if self.guest.processes.is_waiting(container) {
            return Err(is_waiting());
        }
        reply(self.proxy, &Report::Done)?;
        self.attend(
            || Ok(None),
            |key, _| {
                let container = self.guest.processes.key(container)?;
                self.launch(
                    key,
                    Request::Exec {
                        container,
                        key,
                        process,
                    },
                )
            },
        )
    }

    /// One that `waits` is not created in the guest.
    pub fn admit(&self, mut new: NewContainer, sources: Vec<Source>, waits: bool) -> Result<()> {
        reply(self.proxy, &Report::Done)?;
        let trees = sources.iter().map(|_| receive_descriptor(self.proxy));
        let trees = trees.collect::<Result<Vec<_>>>()?;
        let spec: Spec = new.spec.parse().map_err(Error::Supervisor)?;
        let identity = identity(&new.id, &new.bundle, &spec, &new.shared_memory);
        let oom_score = spec.process().as_ref().and_then(|it| it.oom_score_adj());
        drop(spec);
        let prepare = || {
            let add = |(source, tree)| self.guest.share.add(source, &tree);
            let entries = sources
                .into_iter()
                .zip(trees)
                .map(add)
                .collect::<Result<_>>()?;
            Ok(Some(Container {
                oom_score: Some(oom_score.unwrap_or(0)),
                ..Container::new(identity, entries)
            }))
        };
        self.attend(prepare, |key, ticket| {
            if waits {
                return self.keep_streams(ticket).map(|()| Vec::new());
            }
            let names =
                |it: &mut Container| new.sources = it.entries.iter().map(|it| it.name()).collect();
            self.guest.processes.change(ticket, names);
            self.launch(key, Request::Create(key, new))
        })
    }

    fn launch(&self, key: ProcessKey, request: Request) -> Result<Vec<String>> {
        self.send_streams(offer_streams(self.guest.agent.offers(), key)?)?;
        if let Some(module) = self.module.take() {
            let size = self.guest.machine.resize(None).ok();
            module::upload(key, module, size, |request| self.guest.agent.call(request))?;
        }
        self.guest.agent.launch(request)
    }

    fn keep_streams(&self, ticket: Ticket) -> Result<()> {
        let [input, output, errors] =
            [(); 3].map(|()| UnixStream::pair().action("create a socket pair"));
        let (input, output, errors) = (input?, output?, errors?);
        let guests = [input.0, output.0, errors.0].map(OwnedFd::from);
        (self.guest.processes).change(ticket, |it| it.waiting = Some(Arc::new(guests)));
        self.send_streams([input.1, output.1, errors.1].map(OwnedFd::from))
    }

    fn send_streams(&self, streams: [OwnedFd; 3]) -> Result<()> {
        Ok((streams.iter()).try_for_each(|it| send_descriptor(self.proxy, b"null", it.as_fd()))?)
    }

    /// Lasts as long as the proxy process does. The process does not outlive it. `launch` returns the warnings.
    fn attend(
        &self,
        prepare: impl FnOnce() -> Result<Option<Container>>,
        launch: impl FnOnce(ProcessKey, Ticket) -> Result<Vec<String>>,
    ) -> Result<()> {
        let (guest, for_events) = (self.guest, self.proxy.try_clone());
        let for_events = for_events.action("keep the connection")?;
        guest.network.try_to_catch_up();
        let is_outlived = Arc::new(AtomicBool::new(false));
        let outlived = is_outlived.clone();

        // A checkpoint keeps the container frozen to its end.
        let turn = lock(&guest.saving);
        let container = prepare()?;
        let key = guest.agent.expect_process(move |event| {
            outlived.fetch_or(event == Event::Outlived, SeqCst);
            let report = match event {
                Event::Outlived => Report::Outlived,
                Event::OutOfMemory => Report::OutOfMemory,
                Event::Exited(status) => Report::Exited(status),
            };
            let _ = send(&for_events, &report);
        });
        let ticket = guest.processes.insert(key, container);
        let launched = launch(key, ticket);
        drop(turn);
        self.rank();

        // First, since a guest that has not answered will take as long over the rest.
        if let Err(error) = launched.and_then(|warnings| self.stay(ticket, warnings, &is_outlived))
        {
            let _ = reply(self.proxy, &Report::Failed(error.to_string()));
        }
        let turn = guest.agent.turn();
        if let Ok(key) = guest.processes.key(ticket) {
            turn.abandon(key);
            // Nobody takes the rest. Refused its connections, the guest discards it and blocks no writer.
            if is_outlived.load(SeqCst) {
                let _ = turn.call(Request::Reconnect(key));
            }
        }
        guest.processes.remove(ticket);
        self.rank();
        Ok(())
    }

    fn stay(&self, ticket: Ticket, warnings: Vec<String>, is_outlived: &AtomicBool) -> Result<()> {
        reply(self.proxy, &Report::Launched(warnings))?;
        while let Ok(prompt) = receive::<Prompt>(self.proxy) {
            if let Prompt::HandOver = prompt {
                let ends = [
                    receive_descriptor(self.proxy)?,
                    receive_descriptor(self.proxy)?,
                ];
                (self.late_output).relay(
                    &self.guest.agent,
                    self.guest.processes.key(ticket)?,
                    ends,
                )?;
                is_outlived.store(false, SeqCst);
            }
            let _ = self.guest.call(ticket, |key| prompt.request(key));
        }
        Ok(())
    }

    /// A new monitor gets the score that the runtime has given the present one.
    fn rank(&self) {
        if let Some(snapshots) = self.guest.machine.snapshots() {
            let containers = self.guest.processes.containers();
            snapshots.set_oom_score(containers.iter().filter_map(|(_, it)| it.oom_score).min());
        }
    }
}
