//! The gateway's share of the audit log. Nothing passes unrecorded, and a flood fills no disk.

mod allowance;
mod programs;
mod quota;
mod writer;

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::time::Duration;

use runtier_audit::{Decision, Event, Log, PolicyInForce};
use runtier_container::channel::Channel;
use runtier_network::firewall::{Refusal, Refusals};
use runtier_policy::Name;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, sleep};

use programs::Programs;
use quota::{Kind, Quota, Verdict};
use writer::Writer;

pub const NO_RULE: &str = "no rule allows it";
pub const DENIED: &str = "egress.deny forbids it";
const TOO_MANY: &str = "too many different ones were used today";
/// How often a flood is counted: the pause doubles from the first to the second.
const COUNTING: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(60)];

pub struct Journal {
    writer: RefCell<Writer>,
    quota: RefCell<Quota>,
    programs: RefCell<Programs>,
}

pub fn connection(decision: Decision, destination: SocketAddr, name: Option<&Name>) -> Event {
    Event::Connection {
        decision,
        protocol: "tcp".into(),
        destination: destination.to_string(),
        name: name.map(Name::to_string),
    }
}

impl Journal {
    pub fn new(log: Log, supervisor: Channel) -> Self {
        Self {
            writer: Writer::new(log, supervisor).into(),
            quota: Quota::new(Instant::now()).into(),
            programs: Programs::new(Instant::now()).into(),
        }
    }

    /// Before something whose record can only be written afterwards. On an error it must not happen.
    pub fn admit(&self, event: &Event) -> io::Result<()> {
        let reserved = self.writer.borrow_mut().reserve();
        reserved.inspect_err(|_| self.writer.borrow_mut().count(Kind::Denied, 1))?;
        if !self.quota.borrow_mut().refuses(event, Instant::now()) {
            return Ok(());
        }
        let mut refusal = event.clone();
        match &mut refusal {
            Event::Dns { decision, .. }
            | Event::Connection { decision, .. }
            | Event::Request { decision, .. } => {
                *decision = Decision::Denied(TOO_MANY);
                let _ = self.record(&refusal);
            }
            _ => self.writer.borrow_mut().count(Kind::Denied, 1),
        }
        Err(io::Error::other(TOO_MANY))
    }

    /// Records or counts what is about to happen. On an error it must not, and counts as denied.
    pub fn record(&self, event: &Event) -> io::Result<()> {
        self.admit(event)?;
        let (mut writer, mut quota) = (self.writer.borrow_mut(), self.quota.borrow_mut());
        if let Verdict::Count(kind) = quota.judge(event, Instant::now()) {
            writer.count(kind, 1);
            return Ok(());
        }
        writer.write(event).inspect_err(|_| {
            // Its next use is still its first.
            quota.forget();
            writer.count(Kind::Denied, 1);
        })
    }

    /// Records or counts what was admitted, and has happened.
    pub fn report(&self, event: Event) {
        let verdict = self.quota.borrow_mut().judge(&event, Instant::now());
        match verdict {
            Verdict::Count(kind) => self.writer.borrow_mut().count(kind, 1),
            Verdict::Write | Verdict::Refuse => self.state(event),
        }
    }

    /// Records or counts a program that has been executed. If it is new and cannot be recorded
    /// now, this is false. Those that are left when a container ends cannot wait for tomorrow, and are few.
    pub fn take_execution(&self, event: &Event, is_last: bool) -> bool {
        let Event::Process {
            path, args, uid, ..
        } = event
        else {
            unreachable!("a report gives no other");
        };
        let (mut writer, mut programs) = (self.writer.borrow_mut(), self.programs.borrow_mut());
        let run = programs.describe(path, args, *uid);
        let is_wanted = match programs.judge(&run, Instant::now()) {
            Verdict::Write => true,
            Verdict::Refuse => is_last,
            Verdict::Count(_) => false,
        };
        if is_wanted && writer.reserve().and_then(|()| writer.write(event)).is_ok() {
            programs.note(&run);
        } else if programs.is_new(&run) {
            return false;
        } else {
            writer.count(Kind::Process, 1);
        }
        true
    }

    pub fn count_executions(&self, unrecorded: u64, killed: u64) {
        let mut writer = self.writer.borrow_mut();
        writer.count(Kind::Process, unrecorded);
        writer.count(Kind::Denied, killed);
    }

    /// For what the workload cannot cause.
    pub fn state(&self, event: Event) {
        self.writer.borrow_mut().owe(event);
    }

    /// A full disk does not stand in its way: nothing passes until the record is written.
    pub fn switch(&self, policy: PolicyInForce) {
        // The counts so far belong to the old one.
        let _ = self.writer.borrow_mut().flush();
        self.state(Event::Policy(policy));
        self.quota.borrow_mut().forget();
    }

    /// Records the kernel's refusals and the size of floods, until `end` gives the last record.
    pub async fn keep(
        &self,
        mut refusals: Refusals,
        socket: &AsyncFd<OwnedFd>,
        end: impl Future<Output = Event>,
    ) -> io::Result<()> {
        let [shortest, longest] = COUNTING;
        let (mut pause, mut flushed) = (shortest, Instant::now());
        let (mut end, mut tick) = (pin!(end), pin!(sleep(shortest)));
        let last = loop {
            tokio::select! {
                last = &mut end => break last,
                () = &mut tick => {
                    let mut writer = self.writer.borrow_mut();
                    if writer.is_behind() {
                        let _ = writer.reserve();
                    } else if flushed.elapsed() >= pause {
                        if writer.flush().unwrap_or(false) {
                            pause = longest.min(pause * 2);
                        }
                        flushed = Instant::now();
                    }
                    tick.as_mut().reset(Instant::now() + shortest);
                }
                taken = socket.async_io(Interest::READABLE, |fd| refusals.take(fd)) => {
                    self.refusal(taken?);
                }
            }
        };
        // Bounded, since the rest of a pod may still be sending.
        let rest = std::iter::from_fn(|| refusals.take(socket).ok());
        (rest.take(allowance::BURST as usize)).for_each(|taken| self.refusal(taken));
        let _ = self.writer.borrow_mut().flush();
        self.state(last);
        Ok(())
    }

    fn refusal(&self, (refusal, lost): (Option<Refusal>, u32)) {
        self.writer.borrow_mut().count(Kind::Denied, lost.into());
        let Some(refusal) = refusal else { return };
        let protocol = match refusal.protocol.into() {
            libc::IPPROTO_TCP => "tcp".into(),
            libc::IPPROTO_UDP => "udp".into(),
            libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => "icmp".into(),
            other => other.to_string(),
        };
        let destination = match refusal.port {
            Some(port) => SocketAddr::new(refusal.address, port).to_string(),
            None => refusal.address.to_string(),
        };
        let _ = self.record(&Event::Connection {
            decision: Decision::Denied(NO_RULE),
            protocol,
            destination,
            name: None,
        });
    }
}
