//! The first process. It keeps the sockets and the order in force, and replaces a worker that dies.
//!
//! It stays root, and so reads nothing that a sandbox wrote.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use runtier_audit::Event;
use runtier_container::channel::Channel;
use runtier_container::sys;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::{SocketFlags, accept_with, sockopt};
use rustix::process::{DumpableBehavior, Pid, Signal, WaitOptions, WaitStatus};

use crate::authority::Signer;
use crate::delivery::{Delivery, Failure};
use crate::worker::{self, Start};
use runtier_gateway_protocol::{Answer, Authority, NEW_AUTHORITY, Order, Part, Watch};

/// So that a worker that keeps dying takes little of the host's time.
const BETWEEN_STARTS: Duration = Duration::from_secs(1);
/// For a worker's answer, or the rest of an order.
const PATIENCE: Duration = Duration::from_secs(10);

/// The whole program. The first order comes on standard input.
pub fn run() -> io::Result<()> {
    // SAFETY: nothing has been opened yet. These are what the engine gave to the runtime.
    unsafe { sys::close_from(3, &[]) }?;
    // A terminal's signals are for the workload.
    let _ = rustix::process::setsid();
    sockopt::socket_type(io::stdin())
        .map_err(|_| io::Error::other("only runtier starts this program"))?;
    std::env::set_current_dir("/")?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    rustix::thread::set_name(c"runtier-restart")?;
    let runtime = Channel::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut supervisor = match Supervisor::begin(&runtime) {
        Ok(supervisor) => supervisor,
        Err(failure) => {
            let _ = runtime.send(&Answer::Err(failure.to_string()));
            return Ok(());
        }
    };
    // The runtime waits for this only if there are secrets.
    let _ = runtime.send(&Answer::Ok(supervisor.order.authority.clone()));
    (supervisor.serve()).map_err(|failure| io::Error::other(failure.to_string()))
}

struct Supervisor {
    /// What only the first order brings.
    attachments: Delivery,
    audit_path: PathBuf,
    listener: OwnedFd,
    /// Where workers keep the addresses that they have given out.
    addresses: OwnedFd,
    order: Order,
    /// For the first worker.
    signer: Option<Signer>,
    files: Delivery,
    worker: Option<Worker>,
    started: Instant,
    /// For the next worker to record.
    death: Option<Event>,
    is_first: bool,
}

struct Worker {
    pid: Pid,
    orders: Channel,
    /// It asks here for the file that has the log's name now.
    logs: Channel,
}

impl Supervisor {
    fn begin(runtime: &Channel) -> Result<Self, Failure> {
        let is_wanted = std::env::args_os().any(|word| word == NEW_AUTHORITY);
        let signer = is_wanted.then(Signer::new).transpose()?;
        let (order, mut attachments) = Delivery::receive(runtime)?;
        let order = order.ok_or("the first order is missing")?;
        let mut supervisor = Self {
            files: attachments.copy_files()?,
            audit_path: attachments.audit_path().ok_or("the order lacks a log")?,
            listener: attachments.one(&Part::Orders)?,
            addresses: memfd_create("addresses", MemfdFlags::CLOEXEC)?,
            attachments,
            order,
            signer,
            worker: None,
            started: Instant::now(),
            death: None,
            is_first: true,
        };
        supervisor.start(false)?;
        Ok(supervisor)
    }

    fn serve(&mut self) -> Result<(), Failure> {
        loop {
            let Some(worker) = &self.worker else {
                let pause = BETWEEN_STARTS.saturating_sub(self.started.elapsed());
                if readable([self.listener.as_fd()], Some(pause))? == [true] {
                    self.take_order();
                } else if self.start(false).is_err() && self.has_owner_exited()? {
                    return Ok(());
                }
                continue;
            };
            let sources = [&worker.orders as &dyn AsFd, &worker.logs, &self.listener];
            match readable(sources.map(AsFd::as_fd), None)? {
                // Whatever it says unasked, this is its end.
                [true, ..] => {
                    if matches!(worker.orders.receive::<Answer>(), Ok(Some((Ok(_), _)))) {
                        // `delete` waits for us, and need not wait for the kernel to dismantle it.
                        return Ok(rustix::process::kill_process(worker.pid, Signal::KILL)?);
                    }
                    self.reap(None);
                    if self.death.is_none() {
                        return Ok(());
                    }
                }
                [_, true, _] => self.reopen_log(),
                _ => self.take_order(),
            }
        }
    }

    /// Under the order that is kept here.
    fn start(&mut self, is_switch: bool) -> Result<(), Failure> {
        self.started = Instant::now();
        let ((orders, from_us), (logs, to_us)) = (Channel::pair()?, Channel::pair()?);
        sockopt::set_socket_timeout(&orders, sockopt::Timeout::Send, Some(PATIENCE))?;
        let signer = self.signer.take();
        let Some(pid) = sys::fork(0)? else {
            let start = Start {
                signer,
                order: self.order.clone(),
                parts: std::mem::take(&mut self.attachments).and(std::mem::take(&mut self.files)),
                addresses: self.addresses.as_fd(),
                orders: from_us,
                logs: to_us,
                death: self.death.take(),
                is_switch,
                is_first: self.is_first,
            };
            worker::run(start)
        };
        drop((from_us, to_us));
        (self.worker, self.is_first) = (Some(Worker { pid, orders, logs }), false);
        match self.answer() {
            Some(Ok(authority)) => {
                self.order.authority = authority.or(self.order.authority.take());
                self.death = None;
                Ok(())
            }
            failed => {
                let first_death = self.death.take();
                self.reap(None);
                self.death = first_death;
                let reason = failed.and_then(Result::err);
                Err(reason.unwrap_or("the gateway did not start".into()).into())
            }
        }
    }

    /// `None` if the worker has died or hangs.
    fn answer(&mut self) -> Option<Answer> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            let worker = self.worker.as_ref()?;
            let left = deadline.checked_duration_since(Instant::now())?;
            match readable([worker.orders.as_fd(), worker.logs.as_fd()], Some(left)).ok()? {
                [true, _] => return Some(worker.orders.receive().ok()??.0),
                [_, true] => self.reopen_log(),
                _ => {}
            }
        }
    }

    fn reap(&mut self, cause: Option<&str>) {
        let Some(worker) = self.worker.take() else {
            return;
        };
        // One that is exiting keeps its own status.
        let _ = rustix::process::kill_process(worker.pid, Signal::KILL);
        let waited = rustix::process::waitpid(Some(worker.pid), WaitOptions::empty());
        let status = waited.ok().flatten().map(|(_, status)| status);
        let cause = match (cause, status.and_then(WaitStatus::terminating_signal)) {
            _ if status.and_then(WaitStatus::exit_status) == Some(0) => return,
            (Some(cause), _) => cause.to_owned(),
            (None, Some(signal)) => format!("signal {signal}"),
            (None, None) => "it failed".to_owned(),
        };
        self.death = Some(Event::GatewayDeath { cause });
    }

    fn reopen_log(&mut self) {
        let Some(Worker { logs, .. }) = &self.worker else {
            return;
        };
        if logs.wait().is_err() {
            return;
        }
        let Ok(file) = runtier_audit::open(&self.audit_path) else {
            return drop(logs.send(&()));
        };
        let _ = logs.send_with(&(), file.as_fd());
        self.attachments.replace(Part::Audit, file.into());
    }

    fn take_order(&mut self) {
        let Ok(runtime) = accept_with(&self.listener, SocketFlags::CLOEXEC) else {
            return std::thread::sleep(BETWEEN_STARTS);
        };
        let runtime = Channel::from(runtime);
        let answer = self.switch(&runtime);
        let _ = runtime.send(&answer.map_err(|failure| failure.to_string()));
    }

    fn switch(&mut self, runtime: &Channel) -> Result<Option<Authority>, Failure> {
        sockopt::set_socket_timeout(runtime, sockopt::Timeout::Recv, Some(PATIENCE))?;
        let (order, mut delivery) = Delivery::receive(runtime)?;
        let Some(order) = order else {
            return self.add_watch(delivery).map(|()| None);
        };
        let files = delivery.copy_files()?;
        if let Some(answer) = self.ask_worker(&files, &Part::Order(order.clone())) {
            let authority = answer?.or(order.authority.clone());
            (self.order, self.files) = (Order { authority, ..order }, files);
            return Ok(self.order.authority.clone());
        }
        // A lockdown must not depend on the old worker.
        self.reap(Some("it did not take a new policy"));
        let before = (
            std::mem::replace(&mut self.order, order),
            std::mem::replace(&mut self.files, files),
        );
        if let Err(failure) = self.start(true) {
            (self.order, self.files) = before;
            return Err(failure);
        }
        Ok(self.order.authority.clone())
    }

    /// If no worker answers, the next one takes it up.
    fn add_watch(&mut self, watch: Delivery) -> Result<(), Failure> {
        let is_running = |it: &Watch| {
            !matches!(
                readable([it.process.as_fd()], Some(Duration::ZERO)),
                Ok([true])
            )
        };
        self.attachments.retain_watches(is_running);
        match self.ask_worker(&watch, &Part::Joined) {
            Some(answer) => drop(answer?),
            None => self.reap(Some("it did not take a new container")),
        }
        self.attachments = std::mem::take(&mut self.attachments).and(watch);
        Ok(())
    }

    /// `None` if there is no worker, or it has died or hangs.
    fn ask_worker(&mut self, parts: &Delivery, last: &Part) -> Option<Answer> {
        parts.send(last, &self.worker.as_ref()?.orders).ok()?;
        self.answer()
    }

    fn has_owner_exited(&self) -> Result<bool, Failure> {
        let owner = self.attachments.borrow(&Part::Owner).ok_or("no owner")?;
        Ok(readable([owner], Some(Duration::ZERO))? == [true])
    }
}

fn readable<const N: usize>(
    sources: [BorrowedFd<'_>; N],
    patience: Option<Duration>,
) -> io::Result<[bool; N]> {
    let mut polled = sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let patience = patience.and_then(|it| it.try_into().ok());
    rustix::io::retry_on_intr(|| poll(&mut polled, patience.as_ref()))?;
    Ok(polled.map(|it| !it.revents().is_empty()))
}
