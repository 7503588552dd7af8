//! The agent on Linux under KVM. It starts containers with the code that the namespace tiers use on
//! the host. That code forks, so here the agent has one thread.

mod carrier;
mod container;
mod mappings;
mod network;
mod settings;
mod share;
mod system;
mod vsock;
mod waking;

use std::convert::Infallible;
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::process::ExitCode;

use anyhow::{Result, bail};
use runtier_container::Io;
use runtier_protocol::{Answer, CONTROL_PORT, Identity, NewContainer, ProcessKey, Request};

use crate::kernel::{Kernel, Launched};
use crate::volumes::Volumes;
use crate::warnings;
use container::{Container, Process};
use network::Network;

pub fn main() -> ExitCode {
    // Anywhere else, the first step would replace the root of a real system.
    if !rustix::process::getpid().is_init() {
        eprintln!("runtier-agent runs only as the first process of a runtier guest");
        return ExitCode::FAILURE;
    }
    std::panic::set_hook(Box::new(|panic| last_words(&panic.to_string())));
    let Err(error) = run();
    last_words(&format!("{error:#}"));
    // The kernel now panics, which is how the host learns of it.
    ExitCode::FAILURE
}

/// The console shows only emergencies, and unlike a terminal it is written before `write` returns.
fn last_words(text: &str) {
    if fs::write("/dev/kmsg", format!("<0>runtier-agent: {text}\n")).is_err() {
        eprintln!("runtier-agent: {text}");
    }
}

fn run() -> Result<Infallible> {
    system::prepare()?;
    settings::apply()?;
    system::prepare_cgroups()?;
    let linux = Linux {
        network: Network::prepare()?,
        volumes: Volumes::default(),
    };
    // Up to the greeting, every guest is alike: it has seen no bundle, no shared file and no boot_id.
    let host = File::from(vsock::connect(CONTROL_PORT)?);
    crate::serve::serve(linux, &host)
}

struct Linux {
    network: Network,
    volumes: Volumes,
}

impl Kernel for Linux {
    type Container = Container;

    fn connect(&mut self, port: u32) -> Result<OwnedFd> {
        vsock::connect(port)
    }

    fn create(
        &mut self,
        key: ProcessKey,
        new: NewContainer,
        io: Io,
        _: &[&Container],
    ) -> Result<(Container, Launched<Process>)> {
        let mut container = Container::prepare(key, new, &mut self.volumes)?;
        self.network.offer(container.spec_mut());
        let launched = container.create(io, |pid| self.network.attach(pid))?;
        container.publish(launched.child.pid())?;
        Ok((container, (Process(launched.child), launched.terminal)))
    }

    fn adopt(&mut self, container: &mut Container, identity: Identity) -> Result<()> {
        container.adopt(identity, &mut self.volumes)
    }

    fn serve(&mut self, request: Request) -> Result<Answer> {
        match request {
            Request::Network(topology) => {
                self.network.follow(topology.parse()?)?;
                return Ok(warnings::answer());
            }
            Request::Settings(values) => {
                settings::inherit(&values, "");
                // It has only copies of these, which it took when it was made.
                (self.network).amend(|| settings::inherit(&values, "net/ipv4/"))?;
                return Ok(warnings::answer());
            }
            Request::CountMemory => return Ok(Answer::Memory(system::memory_mib())),
            Request::WriteBack => mappings::write_back(),
            Request::StartCpus(count) => system::start_cpus(count)?,
            Request::Wake { time, entropy } => {
                waking::wake(time, entropy)?;
                share::catch_up()?;
                self.network.disconnect();
            }
            _ => bail!("the request is not for a guest under KVM"),
        }
        Ok(Answer::Done)
    }
}
