//! What differs between the kinds of guest, as the supervisor sees it.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use runtier_network::{Layer, Topology};
use runtier_vmm::vsock::Offers;

use super::agent::Agent;
use super::network::Network;
use crate::backend::guest::control::{Report, Verdict};
use crate::host::relay::Relay;
use crate::model::Size;
use crate::model::guest_error::{Error, Result};

/// A guest's kernel, before it runs.
pub trait Boot {
    const LAYER: Layer;
    /// Whether the host can kill a part of the guest for want of memory. The guest would run on,
    /// and make up a status for the process that it has lost.
    const CAN_LOSE_A_PART: bool = false;

    /// Those that the supervisor has to keep open.
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Runs while the supervisor still has the host's root, and one thread.
    fn prepare(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns once the agent answers. `lost` runs when that has gone. The caller has one thread,
    /// and lives in the root that `share::enter` builds.
    fn start(self, sockets: Sockets, lost: impl FnOnce(Error) + Send + 'static) -> Result<Running>;
}

/// The host's ends of the devices. Streams that a restored guest is to keep are already offered.
pub struct Sockets {
    pub offers: (Offers, OwnedFd),
    pub tap: OwnedFd,
}

pub struct Running {
    pub monitor: Box<dyn Monitor>,
    pub agent: Arc<Agent>,
    pub machine: Box<dyn Machine>,
    /// For the host's log.
    pub warnings: Vec<String>,
}

/// The child that the guest runs in. Dropping it ends the guest.
pub trait Monitor {
    fn has_ended(&self) -> bool;

    /// Ends the guest, for a supervisor that is about to exit.
    fn end(self: Box<Self>) {}

    /// Ends the guest after `symptom` has shown, logs its console, and finds the real cause.
    fn post_mortem(self: Box<Self>, symptom: Error) -> Death;

    /// Ends the guest after a failure to set it up, and says what really went wrong.
    fn explain(self: Box<Self>, error: Error) -> Error {
        match error {
            Error::Agent(_) | Error::Silent(_) => self.post_mortem(error).cause,
            _ if self.has_ended() => self.post_mortem(error).cause,
            _ => error,
        }
    }
}

pub struct Death {
    pub cause: Error,
    /// What the supervisor exits with.
    pub status: i32,
}

/// What the supervisor's threads can do to the running guest.
pub trait Machine: Send + Sync {
    /// Its size, after changing it to the one that is wanted, if any.
    fn resize(&self, wanted: Option<Size>) -> Result<Size>;

    /// Saves it to the descriptors that the client sends, and returns the client's verdict. Unless
    /// that is to stop, the guest goes on, whatever has failed.
    fn save(&self, saving: Saving<'_>) -> Result<Verdict>;

    fn snapshots(&self) -> Option<&dyn Snapshots> {
        None
    }
}

/// What can be done where the guest's monitor can be started again. The agent gets no call meanwhile.
pub trait Snapshots {
    /// Writes the guest to nameless files in `folder`, and ends its monitor. Whatever is then sent to
    /// the guest wakes it. With `traffic`, it does nothing if there has been any more.
    fn suspend(&self, folder: &OwnedFd, network: &Topology, traffic: Option<u64>) -> Result<()>;

    fn wake(&self) -> Result<()>;

    fn is_suspended(&self) -> bool;

    /// A number that changes whenever the guest exchanges anything with a peer. `None` while it is suspended.
    fn traffic(&self) -> Result<Option<u64>>;

    /// Saves it to the descriptors that the client sends, and reports `census`. The guest goes on
    /// after the client's verdict, whatever has failed. The memory and the disk may take `room` bytes.
    fn snapshot(&self, client: &UnixStream, room: u64, census: &Report) -> Result<()>;

    /// Pauses the guest for the one that the client sends.
    fn give_way(&self, client: &UnixStream) -> Result<Box<dyn Succession + '_>>;

    /// For the monitors that are started from now on.
    fn set_oom_score(&self, score: Option<i32>);
}

/// One guest is taking another's place. Unless that is committed, the earlier one goes on.
pub trait Succession {
    /// The earlier guest's end of its stream on this port, if that has not ended.
    fn stream(&self, port: u32) -> Result<Option<OwnedFd>>;

    /// The new guest's connections take the offers that have been made by now.
    fn start(&mut self) -> Result<()>;

    /// Ends the new guest after a failure, and says what really went wrong.
    fn explain(&mut self, error: Error) -> Error;

    fn commit(self: Box<Self>, size: Size);

    fn abandon(self: Box<Self>) -> Result<()>;
}

/// A checkpoint of a guest whose container is frozen.
pub struct Saving<'a> {
    pub client: &'a UnixStream,
    pub network: &'a Network,
    /// Those of the standard streams that have not ended.
    pub relays: &'a [Option<Arc<Relay>>],
    /// Fails unless the container's own is the only process with a proxy.
    pub check_alone: &'a dyn Fn() -> Result<()>,
}
