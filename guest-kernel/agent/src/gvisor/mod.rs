//! The agent on gVisor. runsc starts it with every capability, in a root that has only the share.
//!
//! Its standard input is the connection to the supervisor, and offers come on its standard output.

mod container;
mod inbox;
mod network;

use std::convert::Infallible;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use runtier_container::Io;
use runtier_container::gvisor::{Cgroups, Process};
use runtier_protocol::{Answer, NewContainer, ProcessKey, Request};
use rustix::stdio::{dup2_stdin, dup2_stdout, stderr, stdin, stdout};

use crate::kernel::{Kernel, Launched};
use crate::volumes::Volumes;
use crate::warnings;
use container::Container;
use inbox::Inbox;
use network::Network;

pub fn main() -> ExitCode {
    if !rustix::process::getpid().is_init() {
        eprintln!("runtier-gvisor-agent runs only as the first process of a gvisor sandbox");
        return ExitCode::FAILURE;
    }
    let Err(error) = run();
    eprintln!("runtier-gvisor-agent: {error:#}");
    ExitCode::FAILURE
}

fn run() -> Result<Infallible> {
    // SAFETY: it only sets an option. An arena for each thread would cost an idle sandbox memory.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    let (host, offers) = (
        stdin().try_clone_to_owned()?,
        stdout().try_clone_to_owned()?,
    );
    // So that no fork has them even for a moment after it has closed the others.
    (dup2_stdin(stderr()).and_then(|()| dup2_stdout(stderr()))).context("replace stdio")?;
    Cgroups::mount_hierarchies()?;
    let kernel = Gvisor {
        inbox: Inbox::new(offers),
        network: Network::default(),
        volumes: Volumes::default(),
    };
    crate::serve::serve(kernel, &File::from(host))
}

struct Gvisor {
    inbox: Inbox,
    network: Network,
    volumes: Volumes,
}

impl Kernel for Gvisor {
    type Container = Container;

    fn connect(&mut self, port: u32) -> Result<OwnedFd> {
        self.inbox.claim(port)
    }

    fn create(
        &mut self,
        key: ProcessKey,
        new: NewContainer,
        io: Io,
        others: &[&Container],
    ) -> Result<(Container, Launched<Process>)> {
        Container::create(key, &new, &mut self.volumes, io, others)
    }

    fn serve(&mut self, request: Request) -> Result<Answer> {
        match request {
            Request::Network(topology) => {
                self.network.follow(topology.parse()?, &mut self.inbox)?;
                return Ok(warnings::answer());
            }
            Request::Dial(address) => self.network.dial(address, &mut self.inbox)?,
            Request::Detach => {
                self.network.disconnect();
                self.inbox.clear()?;
            }
            _ => bail!("the request is not for a guest on gVisor"),
        }
        Ok(Answer::Done)
    }
}
