//! The supervisor: the process that the engine takes for the container.

mod agent;
mod guest;
mod hardware;
mod late_output;
mod network;
mod orders;
mod power;
mod save;
mod share_entries;
mod vmm;

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, OnceLock};

use runtier_container::cgroup::{Cgroup, OomEcho};
use runtier_container::hooks::Subject;
use runtier_container::namespaces::Namespace;
use runtier_container::{Context, ExecFifoReader, Exit};
use runtier_network::Restraint;
use runtier_protocol::{ProcessKey, Request};
use runtier_vmm::vsock::Offers;

pub use power::{Origin, Sockets, power_on};

use super::disk::Disk;
use super::share;
use super::view::View;
use super::vmm_files::VmmFiles;
use crate::admission::guest::files::Source;
use crate::backend::proxy::{
    Creator, Milestone, Outputs, Prompt, Stdio, await_start, echo_oom, write_line,
};
use crate::model::Size;
use crate::model::vm_error::{Error, Result};
use agent::{Event, offer_streams};
use guest::{Guest, News};
use network::Tapped;
use orders::OrderServer;
use share_entries::ShareEntries;
use vmm::{Death, Vmm};

/// All that the runtime hands to the supervisor.
pub struct Setup<'a> {
    pub subject: Subject<'a>,
    pub state_dir: &'a Path,
    /// Those that the spec names by path.
    pub namespaces: Vec<Namespace>,
    pub sources: Vec<Source>,
    pub vmm_files: VmmFiles,
    pub origin: Origin,
    pub disk: Option<Disk>,
    pub size: Size,
    pub restraint: Restraint,
    pub workload: Workload,
    pub cgroup: &'a Cgroup,
    pub log: Option<BorrowedFd<'static>>,
}

/// What is needed once the guest is up.
pub struct Workload {
    /// Creates the container, or gives a restored one its new limits.
    pub first_request: Request,
    /// The host's sysctls, for a new guest.
    pub settings: Vec<(String, String)>,
    pub view: View,
    pub stdio: Stdio,
    pub exec_fifo: ExecFifoReader,
    pub orders: UnixListener,
}

impl Setup<'_> {
    /// The whole life of the supervisor. Returns its exit status.
    pub fn run(self, creator: &Creator) -> Result<i32> {
        let (vmm_files, workload) = (&self.vmm_files, &self.workload);
        let mut keep = vec![workload.exec_fifo.as_fd(), workload.orders.as_fd()];
        keep.extend(
            self.origin
                .start
                .descriptors()
                .chain(vmm_files.descriptors()),
        );
        keep.extend((self.disk.iter()).flat_map(|disk| [disk.file.as_fd(), disk.quota.as_fd()]));
        keep.extend(self.namespaces.iter().map(AsFd::as_fd).chain(self.log));
        // SAFETY: this forked child owns only these, and never returns to the owners of the others.
        unsafe { creator.part(&workload.stdio, keep) }?;

        let oom_echo = self.cgroup.oom_echo()?;
        creator.enter(self.subject, &self.namespaces)?;
        let (tapped, tap) = Tapped::open(self.restraint)?;
        let share = share::enter(self.state_dir, &self.sources)?;
        let (entries, own_entries) = ShareEntries::open(share, self.sources)?;
        // They go with the namespace. This thread will have another root by then.
        std::mem::forget(own_entries);

        let offers = Offers::pair().action("create a socket pair")?;
        // Before the VMM starts, since a restored guest is already connected to them.
        let streams = offer_streams(&offers.0, ProcessKey::FIRST)?;
        let for_vmm = (self.disk.as_ref()).map(|disk| disk.file.try_clone().map(OwnedFd::from));
        let sockets = Sockets {
            offers,
            tap,
            disk: for_vmm.transpose().action("duplicate a descriptor")?,
        };
        let (tell, news) = mpsc::channel();
        let lost = tell.clone();
        let lost = move |error| drop(lost.send(Err(error)));
        let (vmm, agent, hardware) =
            power_on(self.vmm_files, self.origin, sockets, self.size, lost)
                .inspect_err(|_| drop(creator.stop_at(Milestone::NoGuest)))?;

        let last_words = self.workload.stdio.errors()?;
        let created = tapped.connect(agent.clone()).and_then(|network| {
            let guest = Guest {
                agent,
                hardware,
                network,
                share: entries,
                disk: self.disk,
                tell,
                saving: Mutex::default(),
                relays: OnceLock::new(),
            };
            self.workload.create(guest, streams, creator)
        });
        let (outputs, server) = match created {
            Ok(running) => running,
            Err(error) => return Err(vmm.explain(error)),
        };
        let ending = next_status(&news, oom_echo.as_ref());
        Ok(
            finish(ending, vmm, outputs, &server).unwrap_or_else(|death| {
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
        creator: &Creator,
    ) -> Result<(Outputs, Arc<OrderServer>)> {
        let (agent, tell) = (guest.agent.clone(), guest.tell.clone());
        let key = agent.expect_process(move |event| drop(tell.send(Ok(event))));
        let warnings = match self.first_request {
            create @ Request::Create(..) => {
                let settings = agent.launch(Request::Settings(self.settings))?;
                [settings, agent.launch(create)?].concat()
            }
            update => {
                // This withdraws the offers for streams that had ended before the checkpoint.
                offer_streams(agent.offers(), key)?;
                agent.call(update).map(|_| Vec::new())?
            }
        };

        agent.end_start_up();
        let guest = Arc::new(guest);
        let server = OrderServer::open(self.orders, guest.clone())?;
        let starter = guest.clone();
        await_start(self.exec_fifo, &self.stdio, move |size| {
            starter.start(key, size)
        })?;
        let forward = move |prompt: Prompt| drop(agent.call(prompt.request(key)));
        let outputs = self.stdio.relay(streams, forward)?;
        guest.relays.get_or_init(|| outputs.relays.clone());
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
    vmm: Vmm,
    outputs: Outputs,
    server: &OrderServer,
) -> Result<i32, Death> {
    match ending {
        Ok(status) => {
            outputs.drain();
            match server.close() {
                Ok(()) => Ok(status.into()),
                Err(symptom) => Err(vmm.post_mortem(symptom)),
            }
        }
        Err(Error::Saved) => {
            // What has not been delivered is in the checkpoint.
            drop(vmm);
            Ok(Exit::Signal(libc::SIGKILL).status())
        }
        Err(symptom) => {
            let death = vmm.post_mortem(symptom);
            outputs.drain();
            Err(death)
        }
    }
}
