//! What depends on the kernel that the agent runs on.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Result, bail};
use oci_spec::runtime::LinuxResources;
use runtier_container::cgroup::Stats;
use runtier_container::{Exit, Io};
use runtier_protocol::{Answer, Identity, NewContainer, NewProcess, ProcessKey, Request};

/// A new process, with the master side of its terminal if it has one.
pub type Launched<P> = (P, Option<OwnedFd>);

pub trait Kernel {
    type Container: Container;

    /// Takes up the host's offer of a stream.
    fn connect(&mut self, port: u32) -> Result<OwnedFd>;

    /// Its first process waits for [`Container::start`].
    fn create(
        &mut self,
        key: ProcessKey,
        new: NewContainer,
        io: Io,
        others: &[&Self::Container],
    ) -> Result<(Self::Container, Launched<ProcessOf<Self>>)>;

    fn adopt(&mut self, _: &mut Self::Container, _: Identity) -> Result<()> {
        bail!("this kernel has no snapshots")
    }

    /// A request about the guest as a whole.
    fn serve(&mut self, request: Request) -> Result<Answer>;
}

pub type ProcessOf<K> = <<K as Kernel>::Container as Container>::Process;

/// Dropping it kills its processes.
pub trait Container {
    type Process: Process;

    /// Also lets one go on that was frozen when its guest was saved.
    fn start(&mut self) -> Result<()>;

    fn exec(
        &self,
        first: &Self::Process,
        new: &NewProcess,
        io: Io,
    ) -> Result<Launched<Self::Process>>;

    fn is_frozen(&self) -> bool;

    fn set_frozen(&mut self, frozen: bool) -> Result<()>;

    fn signal_all(&self, signal: i32) -> Result<()>;

    fn set_limits(&self, limits: &LinuxResources) -> Result<()>;

    fn stats(&self) -> Stats;

    /// If it has to note anything for a copy to check.
    fn prepare_to_be_saved(&mut self) -> Result<()> {
        Ok(())
    }

    /// Polls readable when there may have been an OOM kill, if this kernel has those.
    fn oom_events(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// Whether there has been one since the last call.
    fn take_oom(&mut self) -> bool {
        false
    }
}

/// A child of the agent. It polls readable once it has exited.
pub trait Process: AsFd {
    fn signal(&self, signal: i32) -> Result<()>;

    fn wait(self) -> Result<Exit>;
}
