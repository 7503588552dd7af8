//! How the runtime's later commands reach a supervisor, through a socket in the state folder.
//!
//! A supervisor outlives an upgrade, so these messages may only gain variants, at the end.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::time::Duration;

use runtier_container::Context;
use runtier_container::channel::Channel;
use runtier_protocol::{self as protocol, Call, Hello, Json, Message, NewProcess, receive, send};
use serde::{Deserialize, Serialize};

use super::error::{Error, Result};
use super::plan::size::Size;
use super::supervisor::REQUEST_SECONDS;
use crate::OomEvents;

pub const HELLO: Hello = Hello {
    magic: *b"RTSUPER\0",
    version: 1,
};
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
    /// stand-in sends [`Prompt`](super::proxy::Prompt)s meanwhile.
    Exec(NewProcess),
    /// Answered with the `Size` that was reached.
    Resize(Size),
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

pub fn listen(dir: &Path) -> Result<UnixListener> {
    Ok(at_socket(dir, UnixListener::bind).action("create the supervisor's socket")?)
}

/// Goes through the folder's descriptor, since a socket's path may be only 107 bytes long.
fn at_socket<T>(dir: &Path, open: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(dir)?;
    open(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()))
}

pub struct Client(UnixStream);

impl Client {
    /// Gives an order, and returns the first report with the connection.
    pub fn order(dir: &Path, order: &Order, patience: Option<Duration>) -> Result<(Report, Self)> {
        let stream = at_socket(dir, UnixStream::connect)
            .and_then(|stream| stream.set_read_timeout(patience).map(|()| stream))
            .action("connect to the sandbox's supervisor")?;
        let sent = HELLO.exchange(&stream).and_then(|()| send(&stream, order));
        sent.map_err(Error::Supervisor)?;
        let client = Self(stream);
        Ok((client.report()?, client))
    }

    pub fn report(&self) -> Result<Report> {
        match receive(&self.0).map_err(Error::Supervisor)? {
            Report::Failed(reason) => Err(Error::Reported(reason)),
            report => Ok(report),
        }
    }

    /// An exec's three streams. The kernel ends each read at a descriptor, so they come apart.
    pub fn streams(&self) -> Result<[OwnedFd; 3]> {
        let channel = Channel::from(OwnedFd::from(self.writer()?));
        let next = || {
            let received = channel.receive::<()>()?.and_then(|((), fd)| fd);
            received.ok_or(Error::Supervisor(protocol::Error::Closed))
        };
        Ok([next()?, next()?, next()?])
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
    pub fn out_of_turn(self) -> Error {
        Error::Supervisor(protocol::Error::Malformed(format!("{self:?} out of turn")))
    }
}
