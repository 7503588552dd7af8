//! The connection to the guest's agent, which may lie, flood or fall silent.
//!
//! Nothing that it sends makes the supervisor hold more memory: a notice that nobody waits for is
//! dropped.

mod switch;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex, MutexGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};
use std::time::{Duration, Instant, SystemTime};

use runtier_container::Context;
use runtier_protocol::{Answer, Call, HELLO, Notice, ProcessKey, Request, Stream, receive, send};
use runtier_vmm::vsock::Offers;

use crate::backend::footprint::{lock, spawn_thread};
use crate::backend::guest::control::REQUEST_SECONDS;
use crate::model::guest_error::{Error, Result, tamed};
use runtier_protocol as protocol;

const MAX_ERROR_CHARS: usize = 4096;
/// Each is queued, and costs a line in the host kernel's log.
const MAX_OOM_EVENTS: u32 = 32;
const MAX_WARNINGS: usize = 48;
const MAX_WARNING_CHARS: usize = 256;

pub struct Agent {
    offers: Offers,
    writer: Mutex<UnixStream>,
    listeners: Mutex<Listeners>,
    /// Each call holds it shared.
    calls: RwLock<()>,
    /// For an answer.
    seconds: AtomicU64,
    /// Of the calls that do anything for the workload.
    activity: AtomicU64,
    lost: Mutex<Option<Lost>>,
}

type Lost = Box<dyn FnOnce(Error) + Send>;

#[derive(Default)]
struct Listeners {
    /// The number of the connection whose end is the guest's, and of the one that calls go to.
    connection: u64,
    called: u64,
    last_connection: u64,
    last_call: u64,
    last_process: u32,
    replies: BTreeMap<u64, Sender<Result<Answer, String>>>,
    processes: BTreeMap<ProcessKey, Awaited>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Event {
    OutOfMemory,
    Outlived,
    Exited(u8),
}

struct Awaited {
    tell: Box<dyn Fn(Event) + Send>,
    oom_kills: u32,
    is_outlived: bool,
    /// Each gets a byte for an OOM kill.
    oom_watchers: Vec<UnixStream>,
}

impl Agent {
    /// Waits for the guest to boot. `lost` runs once the connection has ended.
    pub fn greet(
        offers: Offers,
        stream: UnixStream,
        boot_seconds: u64,
        lost: impl FnOnce(Error) + Send + 'static,
    ) -> Result<Arc<Self>> {
        let deadline = Instant::now() + Duration::from_secs(boot_seconds.min(u32::MAX.into()));
        (HELLO.exchange(Until(&stream, deadline))).map_err(|error| match error {
            protocol::Error::TimedOut => Error::Silent(boot_seconds),
            other => Error::Agent(other),
        })?;
        stream.set_read_timeout(None).action("lift a time limit")?;
        Self::take_over(offers, stream, boot_seconds, lost)
    }

    /// For a restored guest, whose agent has greeted an earlier supervisor.
    pub fn take_over(
        offers: Offers,
        stream: UnixStream,
        boot_seconds: u64,
        lost: impl FnOnce(Error) + Send + 'static,
    ) -> Result<Arc<Self>> {
        let seconds = boot_seconds.max(REQUEST_SECONDS);
        let writer = stream
            .set_write_timeout(Some(Duration::from_secs(seconds)))
            .and_then(|()| stream.try_clone())
            .action("set up the connection to the agent")?;
        let agent = Arc::new(Self {
            offers,
            writer: Mutex::new(writer),
            listeners: Mutex::default(),
            calls: RwLock::default(),
            seconds: seconds.into(),
            activity: AtomicU64::default(),
            lost: Mutex::new(Some(Box::new(lost))),
        });
        let listener = agent.clone();
        spawn_thread(move || listener.listen(&stream, 0))?;
        Ok(agent)
    }

    /// Until now a call could take as long as a boot, since guests that start together share the host.
    pub fn end_start_up(&self) {
        self.seconds.store(REQUEST_SECONDS, Relaxed);
        let writer = lock(&self.writer);
        // To give up within a frame would end the sandbox.
        let _ = writer.set_write_timeout(None);
    }

    pub fn patience_seconds(&self) -> u64 {
        self.seconds.load(Relaxed)
    }

    fn listeners(&self) -> MutexGuard<'_, Listeners> {
        lock(&self.listeners)
    }

    pub fn activity(&self) -> u64 {
        self.activity.load(Relaxed)
    }

    fn listen(&self, stream: &UnixStream, connection: u64) {
        let error = loop {
            match receive(stream) {
                Ok(notice) => self.dispatch(notice, connection),
                Err(error) => break error,
            }
        };
        // In this order, every call fails: either it cannot be sent, or its listener is dropped.
        let _ = stream.shutdown(Shutdown::Both);
        let mut listeners = self.listeners();
        if listeners.called == connection {
            listeners.replies.clear();
        }
        if let Some(lost) = lock(&self.lost).take_if(|_| listeners.connection == connection) {
            lost(Error::Agent(error));
        }
    }

    fn dispatch(&self, notice: Notice, connection: u64) {
        let mut listeners = self.listeners();
        match notice {
            Notice::Reply { call, outcome } => {
                if let Some(caller) = listeners.replies.remove(&call) {
                    let _ = caller.send(outcome);
                }
            }
            // Another guest has other processes under these keys.
            _ if listeners.connection != connection => {}
            Notice::Exited { process, status } => {
                if let Some(awaited) = listeners.processes.remove(&process) {
                    if awaited.is_outlived {
                        (awaited.tell)(Event::Outlived);
                    }
                    (awaited.tell)(Event::Exited(status));
                }
            }
            Notice::Outlived(process) => {
                (listeners.processes.entry(process)).and_modify(|it| it.is_outlived = true);
            }
            Notice::OutOfMemory(container) => {
                if let Some(awaited) = listeners.processes.get_mut(&container) {
                    awaited.tell_oom_watchers(&[0]);
                    if awaited.oom_kills < MAX_OOM_EVENTS {
                        awaited.oom_kills += 1;
                        (awaited.tell)(Event::OutOfMemory);
                    }
                }
            }
        }
    }

    /// Waits for the calls under way, and makes new ones wait without using up their time.
    pub fn hold_calls(&self) -> HeldCalls<'_> {
        HeldCalls {
            agent: self,
            _others: self.calls.write().expect("a panic ends the process"),
        }
    }

    pub fn call(&self, request: Request) -> Result<Answer> {
        self.turn().call(request)
    }

    /// While it lasts, the guest is not suspended or replaced. The thread may make no other call.
    pub fn turn(&self) -> Turn<'_> {
        Turn {
            agent: self,
            _under_way: self.calls.read().expect("a panic ends the process"),
        }
    }

    fn exchange(&self, request: Request) -> Result<Answer> {
        (self.activity).fetch_add((!matches!(request, Request::Stats(_))).into(), Relaxed);
        let (sender, reply) = mpsc::channel();
        let number = {
            let mut listeners = self.listeners();
            listeners.last_call += 1;
            let number = listeners.last_call;
            listeners.replies.insert(number, sender);
            number
        };
        let outcome = self.send(&Call { number, request }).and_then(|()| {
            // Counted a second at a time, so that a long `pause` uses up only one.
            let seconds = self.patience_seconds();
            for _ in 0..seconds {
                match reply.recv_timeout(Duration::from_secs(1)) {
                    Ok(outcome) => return Ok(outcome),
                    Err(RecvTimeoutError::Timeout) => {}
                    Err(_) => return Err(Error::Agent(protocol::Error::Closed)),
                }
            }
            // Only the call fails: the agent may be waiting for the host's files.
            Err(Error::Silent(seconds))
        });
        self.listeners().replies.remove(&number);
        outcome?.map_err(|reason| Error::Reported(tamed(&reason, MAX_ERROR_CHARS)))
    }

    fn send(&self, call: &Call) -> Result<()> {
        let writer = lock(&self.writer);
        send(&*writer, call).map_err(|error| {
            // After half a frame the connection is of no more use.
            if matches!(error, protocol::Error::TimedOut) {
                let _ = writer.shutdown(Shutdown::Both);
            }
            Error::Agent(error)
        })
    }

    /// Names a new process, of which the first is [`ProcessKey::FIRST`]. `tell` must not block.
    pub fn expect_process(&self, tell: impl Fn(Event) + Send + 'static) -> ProcessKey {
        let mut listeners = self.listeners();
        listeners.last_process = listeners.last_process.wrapping_add(1);
        let key = ProcessKey(listeners.last_process);
        let awaited = Awaited {
            tell: Box::new(tell),
            oom_kills: 0,
            is_outlived: false,
            oom_watchers: Vec::new(),
        };
        listeners.processes.insert(key, awaited);
        key
    }

    pub fn offers(&self) -> &Offers {
        &self.offers
    }

    /// Makes a call that starts a process, and returns its warnings.
    pub fn launch(&self, request: Request) -> Result<Vec<String>> {
        let Answer::Launched { warnings } = self.call(request)? else {
            return Err(out_of_turn());
        };
        let kept = warnings.iter().take(MAX_WARNINGS);
        Ok(kept.map(|text| tamed(text, MAX_WARNING_CHARS)).collect())
    }

    pub fn last_process(&self) -> u32 {
        self.listeners().last_process
    }

    /// A guest has come that may have processes with keys up to this.
    pub fn skip_to(&self, last_process: u32) {
        let own = &mut self.listeners().last_process;
        *own = last_process.max(*own);
    }

    pub fn is_running(&self, key: ProcessKey) -> bool {
        self.listeners().processes.contains_key(&key)
    }

    /// For a process that the guest does not have.
    pub fn end(&self, key: ProcessKey, status: u8) {
        if let Some(awaited) = self.listeners().processes.remove(&key) {
            (awaited.tell)(Event::Exited(status));
        }
    }

    pub fn watch_oom(&self, container: ProcessKey, watcher: UnixStream) -> Result<()> {
        watcher
            .set_nonblocking(true)
            .action("watch for OOM kills")?;
        if let Some(awaited) = self.listeners().processes.get_mut(&container) {
            // An empty write finds the watchers that have gone.
            awaited.tell_oom_watchers(&[]);
            awaited.oom_watchers.push(watcher);
        }
        Ok(())
    }
}

pub struct Turn<'a> {
    agent: &'a Agent,
    _under_way: RwLockReadGuard<'a, ()>,
}

impl Turn<'_> {
    pub fn call(&self, request: Request) -> Result<Answer> {
        self.agent.exchange(request)
    }

    /// Kills a process that nobody waits for any more, unless it has exited.
    pub fn abandon(&self, key: ProcessKey) {
        let running = self.agent.listeners().processes.remove(&key).is_some();
        if running {
            let _ = self.call(Request::Signal(key, libc::SIGKILL));
        }
    }
}

/// The right to make the only calls.
pub struct HeldCalls<'a> {
    agent: &'a Agent,
    _others: RwLockWriteGuard<'a, ()>,
}

impl HeldCalls<'_> {
    pub fn call(&self, request: Request) -> Result<Answer> {
        self.agent.exchange(request)
    }
}

impl Awaited {
    fn tell_oom_watchers(&mut self, bytes: &[u8]) {
        self.oom_watchers
            .retain_mut(|watcher| match watcher.write(bytes) {
                Ok(_) => true,
                Err(error) => error.kind() == ErrorKind::WouldBlock,
            });
    }
}

/// One time limit for all reads. The socket's own would start again with each byte.
struct Until<'a>(&'a UnixStream, Instant);

impl Read for Until<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let left = self.1.saturating_duration_since(Instant::now());
        // What has already come is still read, for example after a long `pause`.
        (self.0).set_read_timeout(Some(left.max(Duration::from_micros(1))))?;
        self.0.read(bytes)
    }
}

impl Write for Until<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The host's ends of a process's standard streams.
pub fn offer_streams(offers: &Offers, key: ProcessKey) -> Result<[OwnedFd; 3]> {
    let offer = |stream| offers.offer(key.port(stream)).action("offer a stream");
    let [input, output, errors] = Stream::ALL.map(offer);
    Ok([input?, output?, errors?].map(OwnedFd::from))
}

/// Every copy of a saved guest has its random state and its clock, until this.
pub fn wake_request() -> Request {
    let entropy = runtier_container::sys::random();
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Request::Wake { time, entropy }
}

pub fn out_of_turn() -> Error {
    let reason = "the answer does not fit the request".into();
    Error::Agent(protocol::Error::Malformed(reason))
}
