//! The gateway's share of the audit log, which a workload must not be able to fill a disk with.

use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::pin::pin;
use std::time::Duration;

use runtier_audit::{Decision, Event, Log};
use runtier_network::firewall::{Refusal, Refusals};
use runtier_policy::Name;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::time::{Instant, sleep};

// For each kind of record, so that a flood of denials hides no use of a secret.
pub const NO_RULE: &str = "no rule allows it";
const BURST: u32 = 2000;
const INTERVAL: Duration = Duration::from_millis(20);
const IN_A_DAY: u32 = 100_000;
const DAY: Duration = Duration::from_secs(24 * 3600);
/// How often a flood is counted: the pause doubles from the first to the second.
const COUNTING: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3600)];

pub struct Journal {
    log: RefCell<Log>,
    /// For what was allowed, what was denied, and secrets.
    allowances: RefCell<[Allowance; 3]>,
}

#[derive(Clone, Copy)]
struct Allowance {
    /// When the burst is whole again.
    rested: Instant,
    day: Instant,
    left: u32,
    suppressed: u64,
}

impl Allowance {
    fn grants(&mut self, now: Instant) -> bool {
        if now >= self.day + DAY {
            (self.day, self.left) = (now, IN_A_DAY);
        }
        let rested = self.rested.max(now) + INTERVAL;
        if self.left == 0 || rested > now + INTERVAL * BURST {
            self.suppressed += 1;
            return false;
        }
        (self.rested, self.left) = (rested, self.left - 1);
        true
    }

    fn new(now: Instant) -> Self {
        Self {
            rested: now,
            day: now,
            left: IN_A_DAY,
            suppressed: 0,
        }
    }
}

impl Journal {
    pub fn new(log: Log) -> Self {
        Self {
            log: log.into(),
            allowances: [Allowance::new(Instant::now()); 3].into(),
        }
    }

    /// Records or counts it. What can be neither must not happen.
    pub fn record(&self, event: &Event) -> io::Result<()> {
        let kind = match event {
            Event::Dns { decision, .. } | Event::Connection { decision, .. } => {
                usize::from(*decision != Decision::Allowed)
            }
            _ => 2,
        };
        match self.allowances.borrow_mut()[kind].grants(Instant::now()) {
            true => self.write(event),
            false => Ok(()),
        }
    }

    pub fn connection(
        &self,
        decision: Decision,
        destination: SocketAddr,
        name: Option<&Name>,
    ) -> io::Result<()> {
        self.record(&Event::Connection {
            decision,
            protocol: "tcp".into(),
            destination: destination.to_string(),
            name: name.map(Name::to_string),
        })
    }

    /// For what the workload cannot cause.
    pub fn write(&self, event: &Event) -> io::Result<()> {
        self.log.borrow_mut().record(event)
    }

    /// Records the kernel's refusals and the size of floods, until `end`.
    pub async fn keep(&self, socket: &AsyncFd<OwnedFd>, end: impl Future) -> io::Result<()> {
        let mut refusals = Refusals::default();
        let [mut pause, longest] = COUNTING;
        let (mut end, mut due) = (pin!(end), pin!(sleep(pause)));
        loop {
            tokio::select! {
                _ = &mut end => break,
                () = &mut due => {
                    if self.count_flood().unwrap_or(false) {
                        pause = longest.min(pause * 2);
                    }
                    due.as_mut().reset(Instant::now() + pause);
                }
                taken = socket.async_io(Interest::READABLE, |fd| refusals.take(fd)) => {
                    self.refusal(taken?);
                }
            }
        }
        // Bounded, since the rest of a pod may still be sending.
        let last = std::iter::from_fn(|| refusals.take(socket).ok()).take(BURST as usize);
        last.for_each(|taken| self.refusal(taken));
        self.count_flood().map(drop)
    }

    fn refusal(&self, (refusal, lost): (Option<Refusal>, u32)) {
        self.allowances.borrow_mut()[1].suppressed += u64::from(lost);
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

    fn count_flood(&self) -> io::Result<bool> {
        let mut allowances = self.allowances.borrow_mut();
        let counts @ [allowed, denied, secret] = allowances.map(|it| it.suppressed);
        if counts == [0; 3] {
            return Ok(false);
        }
        self.write(&Event::Suppressed {
            allowed,
            denied,
            secret,
        })?;
        allowances.iter_mut().for_each(|it| it.suppressed = 0);
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_gets_a_burst_then_a_trickle_then_only_a_count_until_the_next_day() {
        let start = Instant::now();
        let mut allowance = Allowance::new(start);
        let mut granted = |after: u64| {
            let now = start + Duration::from_secs(after);
            (0..5000).filter(|_| allowance.grants(now)).count()
        };
        assert_eq!([granted(0), granted(1)], [2000, 50]);
        let later: usize = (1..100).map(|minute| granted(minute * 60)).sum();
        assert_eq!(later, 100_000 - 2050);
        assert_eq!(granted(DAY.as_secs()), 2000);
        assert_eq!(allowance.suppressed, 102 * 5000 - 102_000);
    }
}
