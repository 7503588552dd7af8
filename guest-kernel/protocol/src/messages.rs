//! What the two sides say.

use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{CONTROL_PORT, Json, Message};

/// Names a process within a sandbox. The host chooses it, so no guest pid ever crosses over.
/// A container goes by the key of its first process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessKey(pub u32);

impl ProcessKey {
    /// The sandbox's own container.
    pub const FIRST: Self = Self(1);

    /// The host's vsock port for one of the process's streams.
    pub fn port(self, stream: Stream) -> u32 {
        // A port is free again once its connection is made, so the numbers may wrap.
        CONTROL_PORT + 1 + self.0 % (1 << 28) * 3 + stream as u32
    }
}

/// With a terminal, `Output` carries the screen and `Errors` nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Input,
    Output,
    Errors,
}

impl Stream {
    pub const ALL: [Self; 3] = [Self::Input, Self::Output, Self::Errors];
}

/// From the supervisor. The agent answers each with a [`Notice::Reply`] that has its number.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub number: u64,
    pub request: Request,
}

impl Message for Call {
    const LIMIT: usize = 16 << 20;
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Request {
    /// Builds a container, whose first process then waits for `Start`.
    Create(ProcessKey, NewContainer),
    /// Also lets a container go on that was frozen when its guest was saved.
    Start(ProcessKey),
    Exec {
        container: ProcessKey,
        key: ProcessKey,
        process: NewProcess,
    },
    Signal(ProcessKey, i32),
    /// Signals every process of a container.
    SignalAll(ProcessKey, i32),
    Resize(ProcessKey, WindowSize),
    /// Changes the limits that a `LinuxResources` names.
    Update(ProcessKey, Json),
    Stats(ProcessKey),
    /// The host's network namespace is now like this `Topology`. It comes first before any
    /// `Create`, and is answered with `Launched`, for the warnings.
    Network(Json),
    /// The VMM now has this many vCPUs.
    StartCpus(u8),
    /// Freezes or thaws one container.
    Freeze(ProcessKey, bool),
    /// The guest has been restored, perhaps as one of many copies. The time is since 1970.
    Wake {
        time: Duration,
        entropy: [u8; 32],
    },
    CountMemory,
    /// The host's values of sysctls, by their paths below /proc/sys. It comes before the first
    /// `Create`, and is answered with `Launched`, for the warnings.
    Settings(Vec<(String, String)>),
    /// After [`Notice::Outlived`]: the process's output and errors go on in new connections.
    Reconnect(ProcessKey),
    /// On gVisor: joins the stream at [`DIAL_PORT`](crate::DIAL_PORT) to a TCP connection to this address.
    Dial(SocketAddr),
    /// Closes every descriptor that the host has offered, since gVisor cannot save those.
    Detach,
    /// After `Detach`: the first process's streams go on in new connections.
    Attach,
    /// The guest has started from a snapshot, and this saved container is now that one. No exec that
    /// was saved has a client any more.
    Adopt(ProcessKey, Identity),
    /// Gives the host what has been written to its files through mappings.
    WriteBack,
    /// The next process is this one, and its program is WebAssembly. Its files follow.
    Module(ProcessKey, NewModule),
    /// The next bytes of one of those.
    Upload(Upload, #[serde(with = "serde_bytes")] Vec<u8>),
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewModule {
    /// In the container.
    pub path: String,
    /// Changes whenever the engine's file does.
    pub engine: String,
    /// Of the module, if the host has compiled it.
    pub digest: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Upload {
    /// Only after [`Answer::LacksEngine`].
    Engine,
    Code,
}

/// What a container is known by outside its own processes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub id: String,
    pub bundle: String,
    pub hostname: Option<String>,
    pub domainname: Option<String>,
    /// As [`NewContainer::shared_memory`] names them.
    pub shared_memory: Vec<String>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewContainer {
    /// The ID and the bundle's path on the host, for the state that hooks read.
    pub id: String,
    pub bundle: String,
    /// A runtime spec in the guest's terms.
    pub spec: Json,
    /// The seccomp programs, compiled by the host.
    pub confinement: Json,
    /// The real name in [`SHARE`](crate::SHARE) for each number that the spec uses there.
    pub sources: Vec<String>,
    /// Each tmpfs that the spec binds, with its size in bytes. Containers that name the same share it.
    pub shared_memory: Vec<(String, u64)>,
    pub no_new_keyring: bool,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NewProcess {
    /// The `process` object of a runtime spec.
    pub process: Json,
    pub sub_cgroups: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowSize {
    pub rows: u16,
    pub columns: u16,
}

/// From the agent, so nothing in it is to be trusted.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Notice {
    Reply {
        call: u64,
        outcome: Result<Answer, String>,
    },
    /// The status is as a shell reports it. The output streams end once they have carried the rest.
    Exited { process: ProcessKey, status: u8 },
    /// The kernel has killed a process of this container for want of memory.
    OutOfMemory(ProcessKey),
    /// Just before an exec's `Exited`: other processes still hold its output. What they write from
    /// now on waits for [`Request::Reconnect`].
    Outlived(ProcessKey),
}

impl Message for Notice {
    const LIMIT: usize = 64 << 10;
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Launched {
        warnings: Vec<String>,
    },
    Stats(Json),
    /// The MiB that the kernel can allocate from, used or not.
    Memory(u64),
    LacksEngine,
}
