//! The supervisor: the process that the engine takes for the container.

mod agent;
mod create;
mod hardware;
mod network;
mod orders;
mod vmm;

use std::io::Write;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use oci_spec::runtime::Spec;
use runtier_container::cgroup::OomEcho;
use runtier_container::hooks::{Stage, Subject};
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;
use runtier_container::{Context, Waiter, sys};
use runtier_protocol::{CONTROL_PORT, NewContainer, Request};
use runtier_vmm::Controller;
use runtier_vmm::vsock::Offers;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::getpid;

pub use agent::REQUEST_SECONDS;
pub use create::create;

use super::error::{Error, Result};
use super::host::Equipment;
use super::jail::Ends;
use super::plan::files::Source;
use super::plan::size::Size;
use super::proxy::{Creator, Outputs, Prompt, Stdio, echo_oom, spawn_thread};
use super::share;
use agent::{Agent, Event};
use hardware::Hardware;
use network::{Network, Tapped};
use orders::Desk;
use vmm::{Death, Vmm};

/// All that the runtime hands to the supervisor.
struct Brief<'a> {
    subject: Subject<'a>,
    state_dir: &'a Path,
    /// The network namespace to join, if the spec names one.
    network: Option<Namespace>,
    sources: Vec<Source>,
    equipment: Equipment,
    disk: Option<OwnedFd>,
    size: Size,
    most: Size,
    boot_seconds: u64,
    workload: Workload,
    oom_echo: Option<OomEcho>,
    log: Option<BorrowedFd<'static>>,
}

/// What is needed once the guest is up.
struct Workload {
    container: NewContainer,
    stdio: Stdio,
    gate: Waiter,
    orders: UnixListener,
}

/// The guest, once it is up.
struct Guest {
    agent: Arc<Agent>,
    hardware: Hardware,
    network: Arc<Network>,
}

/// What has happened to the workload, or why nothing more will be known.
type News = Result<Event>;

impl Brief<'_> {
    /// The whole life of the supervisor. Returns its exit status.
    fn run(self, creator: &Creator) -> Result<i32> {
        let (equipment, workload) = (&self.equipment, &self.workload);
        let mut keep = vec![workload.gate.as_fd(), workload.orders.as_fd()];
        keep.extend(self.disk.iter().map(AsFd::as_fd));
        keep.extend(self.oom_echo.iter().map(AsFd::as_fd));
        keep.extend([&equipment.kvm, &equipment.kernel.fd, &equipment.initrd.fd].map(AsFd::as_fd));
        keep.extend(self.network.iter().map(AsFd::as_fd).chain(self.log));
        // SAFETY: this forked child owns only these, and never returns to the owners of the others.
        unsafe { creator.part(&workload.stdio, keep) }?;

        enter_namespaces(self.subject.spec, self.network)?;
        creator.run_hooks()?;
        self.subject
            .run_hooks(Stage::CreateContainer, Some(getpid()))?;
        let (tapped, tap) = Tapped::open()?;
        share::enter(self.state_dir, &self.sources)?;

        let (offers, inbox) = Offers::pair().action("create a socket pair")?;
        let control = offers.offer(CONTROL_PORT).action("offer a stream")?;
        let (controller, vmm_control) = Controller::pair().action("create a socket pair")?;
        let ends = Ends {
            offers: inbox,
            control: vmm_control,
            tap,
            disk: self.disk,
        };
        let vmm = Vmm::start(self.equipment, ends, self.size, self.most)?;
        let mut last_words = self.workload.stdio.errors()?;
        let (tell, news) = mpsc::channel();
        let lost = tell.clone();
        let lost = move |error| drop(lost.send(Err(error)));
        let created = Agent::greet(offers, control, self.boot_seconds, lost).and_then(|agent| {
            let hardware = Hardware::new(controller, agent.clone(), self.size);
            hardware.resize(self.size)?;
            let guest = Guest {
                network: tapped.connect(agent.clone())?,
                hardware,
                agent,
            };
            self.workload.create(guest, tell, creator)
        });
        let (outputs, desk) = match created {
            Ok(running) => running,
            Err(error @ (Error::Agent(_) | Error::Silent(_))) => {
                return Err(vmm.post_mortem(error).cause);
            }
            Err(error) => return Err(error),
        };
        let ending = next_status(&news, self.oom_echo.as_ref());
        Ok(finish(ending, vmm, outputs, &desk).unwrap_or_else(|death| {
            log::error!("{}", death.cause);
            let _ = writeln!(last_words, "runtier: {}", death.cause);
            death.status
        }))
    }
}

impl Workload {
    fn create(
        self,
        guest: Guest,
        tell: Sender<News>,
        creator: &Creator,
    ) -> Result<(Outputs, Arc<Desk>)> {
        let (agent, network) = (guest.agent.clone(), guest.network.clone());
        let (key, streams) = agent.expect_process(move |event| drop(tell.send(Ok(event))))?;
        let warnings = agent.launch(Request::Create(key, self.container))?;

        let (window, prompted) = (self.stdio.window()?, agent.clone());
        let forward = move |prompt: Prompt| drop(prompted.call(prompt.request(key)));
        let outputs = self.stdio.relay(streams, forward)?;
        let desk = Desk::open(self.orders, guest, key)?;
        let gate = self.gate;
        spawn_thread(move || {
            let started = gate.wait().map_err(Error::from).and_then(|()| {
                // The signal for a resize just before `start` may still be on its way.
                if let Some(size) = window.and_then(|window| window.size()) {
                    let _ = agent.call(Request::Resize(key, size));
                }
                // Some engines add the interfaces only after `create`.
                network.catch_up()?;
                agent.call(Request::Start(key))
            });
            if let Err(error) = started {
                gate.report(&runtier_container::Error::Reported(error.to_string()));
            }
        })?;
        creator.ready(warnings)?;
        Ok((outputs, desk))
    }
}

/// Engines and their hooks find the container's namespaces through the supervisor's pid.
fn enter_namespaces(spec: &Spec, network: Option<Namespace>) -> Result<()> {
    runtier_container::set_oom_score(spec.first_process()?)?;
    let mut new = libc::CLONE_NEWNS | libc::CLONE_NEWIPC | libc::CLONE_NEWUTS;
    match network {
        Some(network) => network.join()?,
        None => new |= libc::CLONE_NEWNET,
    }
    sys::unshare(new.cast_unsigned()).action("create the supervisor's namespaces")?;
    let downstream = MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC;
    Ok(mount_change("/", downstream).action("keep mounts from the host")?)
}

fn next_status(news: &Receiver<News>, oom_echo: Option<&OomEcho>) -> Result<u8> {
    loop {
        let closed = Error::Agent(runtier_protocol::Error::Closed);
        match news.recv().unwrap_or(Err(closed))? {
            Event::Exited(status) => return Ok(status),
            Event::OutOfMemory => echo_oom(oom_echo),
        }
    }
}

/// Waits for all of the workload's output, then ends the guest.
fn finish(ending: Result<u8>, vmm: Vmm, outputs: Outputs, desk: &Desk) -> Result<i32, Death> {
    match ending {
        Ok(status) => {
            outputs.drain();
            match desk.close() {
                Ok(()) => Ok(status.into()),
                Err(symptom) => Err(vmm.post_mortem(symptom)),
            }
        }
        Err(symptom) => {
            let death = vmm.post_mortem(symptom);
            outputs.drain();
            Err(death)
        }
    }
}
