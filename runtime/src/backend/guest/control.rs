//! How the runtime's later commands reach a supervisor, through a socket in the state folder.
//!
//! A supervisor outlives an upgrade, so these messages may only gain variants, at the end.

use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use oci_spec::runtime::Spec;
use runtier_container::Context;
use runtier_container::channel::{Channel, at_socket, send_descriptor};
use runtier_protocol::{
    Call, Hello, Identity, Json, Message, NewContainer, NewModule, NewProcess, ProcessKey,
    WindowSize, receive, send,
};
use serde::{Deserialize, Serialize};

use crate::admission::guest::Plan;
use crate::backend::{Creation, OomEvents};
use crate::model::guest_error::{Error, Result};
use crate::model::{Counters, Size};
use runtier_protocol as protocol;

pub const HELLO: Hello = Hello {
    magic: *b"RTSUPER\0",
    version: 1,
};
/// How long the agent has for one request.
pub const REQUEST_SECONDS: u64 = 60;
/// Longer than the agent has, so that the supervisor gets to name the cause.
pub const PATIENCE: Duration = Duration::from_secs(REQUEST_SECONDS + 30);
const SOCKET: &str = "supervisor.sock";

/// Each connection carries one.
#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Signal(i32),
    SignalAll(i32),
    Update(Json),
    Size,
    Stats,
    /// After `Done`, a byte comes for each OOM kill.
    WatchOom,
    /// After `Done` come the three streams, then `Launched` and `Exited` in either order. The
    /// proxy process sends [`Prompt`](crate::backend::proxy::Prompt)s meanwhile.
    Exec(NewProcess),
    /// Answered with the `Size` that was reached.
    Resize(Size),
    /// Adds a member to the pod. After `Done` the proxy process sends a detached mount for each source,
    /// and then all is as for `Exec`, with `OutOfMemory` reports besides.
    Join {
        container: NewContainer,
        sources: Json,
    },
    /// The order is about the member with this ID, and not about the sandbox.
    Within(String, Box<Order>),
    Start(Option<WindowSize>),
    Freeze(bool),
    /// After `Done` the runtime sends the files: state, memory, and the disk if there is one, or on
    /// gVisor a folder. Any number of `Unsent` follow. `Size`, or on gVisor `Done`, says that all is
    /// written, and the guest waits for a [`Verdict`]. `Done` says that it runs again.
    Save {
        stays_frozen: bool,
    },
    /// After `Done` the runtime sends the folder to write the guest in.
    Suspend,
    Wake,
    Census,
    /// After `Done` the runtime sends the files: state, memory, memory again for reading, and the disk
    /// if there is one. `Census` says that they are written. Then comes `Done`, or `Changes` with two
    /// descriptors: the VMM's notes and the base. The guest waits for a [`Verdict`], as for `Save`.
    Snapshot {
        room: u64,
    },
    /// A [`Replacement`]. After `Done` the runtime sends the state, the memory, the disk if there is one,
    /// and the descriptors of each root.
    Replace(Json),
    /// Like `Join`, for a member that waits for a `Replace` to bring its processes.
    Await {
        container: NewContainer,
        sources: Json,
    },
    /// The order starts a process whose program is WebAssembly. After `Done` the proxy process sends
    /// the engine, and the code if there is a digest. Then all is as for that order.
    Module(NewModule, Box<Order>),
}

/// Who is in a guest.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Census {
    pub size: Size,
    pub counters: Counters,
    /// The sandbox's own comes first.
    pub containers: Vec<Resident>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resident {
    pub id: String,
    pub key: ProcessKey,
    /// The name in the share of each of its sources.
    pub entries: Vec<String>,
    pub is_waiting: bool,
}

/// How a snapshot is to take the place of the guest.
#[derive(Debug, Serialize, Deserialize)]
pub struct Replacement {
    pub size: Size,
    pub counters: Counters,
    /// One for each container in the guest.
    pub successors: Vec<Successor>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Successor {
    pub id: String,
    /// The saved container's.
    pub key: ProcessKey,
    pub entries: Vec<String>,
    /// Those in force, for the guest.
    pub limits: Json,
    /// Whether descriptors follow for its root: the root, the index, the data and the undo log. For an
    /// overlay the upper layer and the image follow those.
    pub has_changes: bool,
    pub has_layers: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Verdict {
    RunOn,
    Stop,
}

impl Message for Verdict {
    const LIMIT: usize = 1;
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Report {
    Done,
    Failed(String),
    Size(Size),
    Stats(Json),
    /// With the warnings.
    Launched(Vec<String>),
    Exited(u8),
    OutOfMemory,
    /// Bytes of the standard stream with this number that have left their source, and not arrived.
    Unsent(u8, Vec<u8>),
    /// Before `Exited`: background processes hold the exec's output. The proxy process is to hand it over.
    Outlived,
    Census(Json),
    /// The memory file has only what has changed.
    Changes,
}

impl Message for Order {
    const LIMIT: usize = Call::LIMIT;
}

impl Message for Report {
    const LIMIT: usize = 1 << 20;
}

pub fn json(value: &impl Serialize) -> Result<Json> {
    Json::of(value).map_err(Error::Supervisor)
}

pub fn reply(client: &UnixStream, report: &Report) -> Result<()> {
    send(client, report).map_err(Error::Supervisor)
}

pub fn listen(dir: &Path) -> Result<UnixListener> {
    let action = || format!("create {}", dir.join(SOCKET).display());
    Ok(at_socket(dir, SOCKET, UnixListener::bind).with_action(action)?)
}

/// The kernel ends each read at a descriptor, so several in a row come apart.
pub fn receive_descriptor(stream: &UnixStream) -> Result<OwnedFd> {
    let stream = stream.try_clone().action("duplicate a descriptor")?;
    let received = Channel::from(OwnedFd::from(stream)).receive::<()>()?;
    let descriptor = received.and_then(|((), descriptor)| descriptor);
    descriptor.ok_or(Error::Supervisor(protocol::Error::Closed))
}

pub struct Client(UnixStream);

impl Client {
    pub fn connect(dir: &Path, patience: Option<Duration>) -> Result<Self> {
        let stream = at_socket(dir, SOCKET, UnixStream::connect)
            .and_then(|stream| stream.set_read_timeout(patience).map(|()| stream))
            .action("connect to the sandbox's supervisor")?;
        HELLO.exchange(&stream).map_err(Error::Supervisor)?;
        Ok(Self(stream))
    }

    /// Gives the connection's one order, and returns the first report.
    pub fn give(&self, order: &Order) -> Result<Report> {
        send(&self.0, order).map_err(Error::Supervisor)?;
        self.report()
    }

    pub fn report(&self) -> Result<Report> {
        match receive(&self.0).map_err(Error::Supervisor)? {
            Report::Failed(reason) => Err(Error::Reported(reason)),
            report => Ok(report),
        }
    }

    pub fn send_descriptors<'a>(
        &self,
        all: impl IntoIterator<Item = BorrowedFd<'a>>,
    ) -> Result<()> {
        Ok((all.into_iter()).try_for_each(|fd| send_descriptor(self, b"null", fd))?)
    }

    pub fn descriptor(&self) -> Result<OwnedFd> {
        receive_descriptor(&self.0)
    }

    /// A new process's three streams.
    pub fn streams(&self) -> Result<[OwnedFd; 3]> {
        Ok([self.descriptor()?, self.descriptor()?, self.descriptor()?])
    }

    pub fn writer(&self) -> Result<UnixStream> {
        Ok(self.0.try_clone().action("duplicate a descriptor")?)
    }

    /// After [`Order::WatchOom`].
    pub fn into_oom_events(self) -> Result<Box<dyn OomEvents>> {
        self.0.set_nonblocking(true).action("watch for OOM kills")?;
        Ok(Box::new(self))
    }
}

impl OomEvents for Client {
    fn take(&mut self) -> bool {
        self.0.read(&mut [0; 4096]).is_ok_and(|count| count > 0)
    }
}

impl AsFd for Client {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Report {
    pub fn into_census(self) -> Result<Census> {
        match self {
            Self::Census(census) => census.parse().map_err(Error::Supervisor),
            other => Err(other.out_of_turn()),
        }
    }

    pub fn out_of_turn(self) -> Error {
        Error::Supervisor(protocol::Error::Malformed(format!("{self:?} out of turn")))
    }
}

/// `spec` is in the guest's terms.
pub fn identity(id: &str, bundle: &str, spec: &Spec, shared_memory: &[(String, u64)]) -> Identity {
    Identity {
        id: id.into(),
        bundle: bundle.into(),
        hostname: spec.hostname().clone(),
        domainname: spec.domainname().clone(),
        shared_memory: shared_memory.iter().map(|it| it.0.clone()).collect(),
    }
}

pub fn new_container(plan: &Plan, creation: Creation<'_>) -> Result<NewContainer> {
    let container = creation.container;
    Ok(NewContainer {
        id: container.id().to_owned(),
        bundle: container.bundle_dir().to_string_lossy().into_owned(),
        spec: json(&plan.spec)?,
        confinement: json(creation.confinement)?,
        sources: (0..plan.sources.len()).map(|n| n.to_string()).collect(),
        shared_memory: plan.shared_memory.clone(),
        no_new_keyring: container.no_new_keyring(),
    })
}
