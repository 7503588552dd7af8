//! The supervisor: the process that the engine takes for the container.

mod agent;
mod attend;
mod console;
mod guest;
mod idle;
mod late_output;
mod machine;
mod network;
mod orders;
mod processes;
mod replace;
mod save;
mod share_entries;
mod snapshot;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, OnceLock};

use runtier_container::cgroup::{Cgroup, OomEcho};
use runtier_container::hooks::Subject;
use runtier_container::namespaces::Namespace;
use runtier_container::{Context, ExecFifoReader, Exit, Module};
use runtier_network::Restraint;
use runtier_protocol::{Identity, ProcessKey, Request};
use runtier_vmm::vsock::Offers;

pub use agent::{Agent, offer_streams, out_of_turn, wake_request};
pub use console::{Console, LINE_CHARS};
pub use idle::Idle;
pub use machine::{Boot, Death, Machine, Monitor, Running, Saving, Snapshots, Sockets, Succession};

use super::view::View;
use super::{module, share};
use crate::admission::guest::files::Source;
use crate::backend::proxy::{
    Creator, Milestone, Outputs, Prompt, Stdio, await_start, echo_oom, write_line,
};
use crate::model::guest_error::{Error, Result};
use crate::model::{Counters, Tier};
use agent::Event;
use guest::{Guest, News};
use network::Tapped;
use orders::OrderServer;
use processes::{Container, Processes, Ticket};
use share_entries::ShareEntries;

/// All that the runtime hands to the supervisor.
pub struct Setup<'a, B> {
    pub subject: Subject<'a>,
    pub tier: Tier,
    pub state_dir: &'a Path,
    /// Those that the spec names by path.
    pub namespaces: Vec<Namespace>,
    pub sources: Vec<Source>,
    pub boot: B,
    pub restraint: Restraint,
    pub workload: Workload,
    pub cgroup: &'a Cgroup,
    pub log: Option<BorrowedFd<'static>>,
}

/// What is needed once the guest is up.
pub struct Workload {
    /// Creates the container, or gives a restored one its new limits.
    pub first_request: Request,
    pub module: Option<Module>,
    pub identity: Identity,
    /// If it is restored from a snapshot, that one's.
    pub forked: Option<Counters>,
    pub idle: Option<Idle>,
    pub starts_at_once: bool,
    pub view: View,
    pub stdio: Stdio,
    pub exec_fifo: ExecFifoReader,
    pub orders: UnixListener,
}

impl<B: Boot> Setup<'_, B> {
    /// The whole life of the supervisor. Returns its exit status.
    pub fn run(mut self, creator: &Creator) -> Result<i32> {
        let mut keep = self.boot.descriptors();
        keep.extend([
            self.workload.exec_fifo.as_fd(),
            self.workload.orders.as_fd(),
        ]);
        keep.extend(self.workload.idle.iter().map(|it| it.folder.as_fd()));
        keep.extend(self.workload.module.iter().flat_map(Module::descriptors));
        keep.extend(self.namespaces.iter().map(AsFd::as_fd).chain(self.log));
        // SAFETY: this forked child owns only these, and never returns to the owners of the others.
        unsafe { creator.part(&self.workload.stdio, keep) }?;

        let oom_echo = self.cgroup.oom_echo()?;
        let oom_kill = B::CAN_LOSE_A_PART.then(|| self.cgroup.first_oom_kill());
        let oom_kill = oom_kill.flatten().map(Arc::new);
        creator.enter(self.subject, &self.namespaces)?;
        self.boot.prepare()?;
        let (tapped, tap) = Tapped::open(self.tier, B::LAYER, self.restraint)?;
        let share = share::enter(self.state_dir, &self.sources)?;
        let (entries, own_entries) = ShareEntries::open(share, self.sources)?;
        // They go with the namespace. This thread will have another root by then.
        std::mem::forget(own_entries.clone());
        let own = Container::new(self.workload.identity.clone(), own_entries);

        let offers = Offers::pair().action("create a socket pair")?;
        // Before the guest starts, since a restored one is already connected to them.
        let streams = offer_streams(&offers.0, ProcessKey::FIRST)?;
        let (tell, news) = mpsc::channel();
        let lost = tell.clone();
        let lost = move |error| drop(lost.send(Err(error)));
        let running = (self.boot.start(Sockets { offers, tap }, lost))
            .inspect_err(|_| drop(creator.stop_at(Milestone::NoGuest)))?;

        if let Some((kill, tell)) = oom_kill.clone().zip(Some(tell.clone())) {
            let watch = move || {
                kill.wait();
                drop(tell.send(Err(Error::OutOfMemory)));
            };
            (std::thread::Builder::new().spawn(watch)).action("start a thread")?;
        }

        let last_words = self.workload.stdio.errors()?;
        let created = tapped.connect(running.agent.clone()).and_then(|network| {
            let guest = Guest {
                agent: running.agent,
                tier: self.tier,
                machine: running.machine,
                network,
                share: entries,
                tell,
                processes: Processes::of(own),
                saving: Mutex::default(),
                last_stats: Mutex::default(),
                relays: OnceLock::new(),
            };
            (self.workload).create(guest, streams, running.warnings, creator)
        });
        let (outputs, server) = match created {
            Ok(created) => created,
            Err(error) => return Err(running.monitor.explain(error)),
        };
        let mut ending = next_status(&news, oom_echo.as_ref());
        if oom_kill.is_some_and(|it| it.has_happened()) && !matches!(ending, Err(Error::Saved)) {
            ending = Err(Error::OutOfMemory);
        }
        Ok(
            finish(ending, running.monitor, outputs, &server).unwrap_or_else(|death| {
                log::error!("{}", death.cause);
                write_line(last_words, death.cause);
                death.status
            }),
        )
    }
}

impl Workload {
    fn create(
        self,
        guest: Guest,
        streams: [OwnedFd; 3],
        mut warnings: Vec<String>,
        creator: &Creator,
    ) -> Result<(Outputs, Arc<OrderServer>)> {
        let (agent, tell) = (guest.agent.clone(), guest.tell.clone());
        let key = agent.expect_process(move |event| drop(tell.send(Ok(event))));
        if let Some(module) = self.module {
            let size = guest.machine.resize(None).ok();
            module::upload(key, module, size, |request| agent.call(request))?;
        }
        match self.first_request {
            create @ Request::Create(..) => warnings.extend(agent.launch(create)?),
            update => {
                // This withdraws the offers for streams that had ended before the checkpoint.
                offer_streams(agent.offers(), key)?;
                if let Some(counters) = self.forked {
                    guest.skip_to(counters);
                    agent.call(Request::Adopt(key, self.identity))?;
                }
                agent.call(update)?;
            }
        }

        agent.end_start_up();
        let guest = Arc::new(guest);
        let server = OrderServer::open(self.orders, guest.clone())?;
        let starter = guest.clone();
        await_start(self.exec_fifo, &self.stdio, move |size| {
            starter.start(Ticket::SANDBOX, size, !self.starts_at_once)
        })?;
        let forward = move |prompt: Prompt| drop(agent.call(prompt.request(key)));
        let outputs = self.stdio.relay(streams, forward)?;
        guest.relays.get_or_init(|| outputs.relays.clone());
        if let Some(idle) = self.idle {
            idle.watch(guest)?;
        }
        self.view.show()?;
        creator.ready(warnings)?;
        Ok((outputs, server))
    }
}

fn next_status(news: &Receiver<News>, oom_echo: Option<&OomEcho>) -> Result<u8> {
    loop {
        let closed = Error::Agent(runtier_protocol::Error::Closed);
        match news.recv().unwrap_or(Err(closed))? {
            Event::Exited(status) => return Ok(status),
            Event::OutOfMemory => echo_oom(oom_echo),
            Event::Outlived => {}
        }
    }
}

/// Waits for all of the workload's output, then ends the guest.
fn finish(
    ending: Result<u8>,
    monitor: Box<dyn Monitor>,
    outputs: Outputs,
    server: &OrderServer,
) -> Result<i32, Death> {
    match ending {
        Ok(status) => {
            outputs.drain();
            if let Err(symptom) = server.close() {
                return Err(monitor.post_mortem(symptom));
            }
            // Each of the two mostly waits for the kernel.
            std::thread::scope(|scope| {
                let close = || server.network().close();
                let _ = std::thread::Builder::new().spawn_scoped(scope, close);
                monitor.end();
            });
            Ok(status.into())
        }
        Err(Error::Saved) => {
            // What has not been delivered is in the checkpoint.
            drop(monitor);
            Ok(Exit::Signal(libc::SIGKILL).status())
        }
        Err(symptom) => {
            let death = monitor.post_mortem(symptom);
            outputs.drain();
            Err(death)
        }
    }
}
