//! Takes the reports of the programs that the sandbox executes to the audit log.
//!
//! One that the log cannot take yet stays where it is. A guest's programs then wait, and those on
//! the host's kernel are held as `egress/executions/probe.rs` in the runtime says.

mod ring;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use runtier_audit::execution::{REPORT_BYTES, event_of};
use runtier_gateway_protocol::{Counter, Part};
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;

use crate::delivery::{Delivery, watched};
use crate::journal::Journal;
use crate::shared::Gateway;
use ring::Ring;

const RETRY: Duration = Duration::from_secs(1);
/// Waking us for each report would slow a loop of short programs. A few get no pause, so that each
/// one's record comes before those of its traffic.
const PAUSE: Duration = Duration::from_millis(5);
const TURNS_WITHOUT_PAUSE: u64 = 32;
/// Before the sandbox's traffic has its turn.
const AT_ONCE: usize = 64;
/// More than a source holds. The rest of a pod may still be filling it.
const AT_THE_END: usize = 2048;

/// The tasks that read reports.
#[derive(Default)]
pub struct Readers(watch::Sender<bool>);

enum Source {
    /// With the report that has been read and not yet recorded.
    Fifo(Option<Vec<u8>>),
    Ring(Ring),
}

struct Reader {
    source: Source,
    ready: AsyncFd<OwnedFd>,
    /// Of a ring's container.
    exit: Option<AsyncFd<OwnedFd>>,
}

#[derive(PartialEq, Eq)]
enum Stop {
    Empty,
    LogIsFull,
    TurnIsOver,
}

impl Readers {
    /// Starts one for each source in `parts`.
    pub fn add(&self, gateway: &Rc<Gateway>, parts: &mut Delivery) -> io::Result<()> {
        for fifo in parts.all(&Part::Executions) {
            let reader = Reader {
                source: Source::Fifo(None),
                ready: watched(fifo)?,
                exit: None,
            };
            tokio::task::spawn_local(reader.run(gateway.clone(), self.0.subscribe()));
        }
        // The supervisor holds the rest of each.
        for watch in parts.watches() {
            let reader = Reader {
                source: Source::Ring(Ring::map(watch.ring.as_fd(), watch.counts.as_fd())?),
                ready: watched(watch.ring)?,
                exit: Some(watched(watch.process)?),
            };
            tokio::task::spawn_local(reader.run(gateway.clone(), self.0.subscribe()));
        }
        Ok(())
    }

    /// Returns once all that has been reported is recorded or counted.
    pub async fn close(&self) {
        self.0.send_replace(true);
        self.0.closed().await;
    }
}

impl Reader {
    async fn run(mut self, gateway: Rc<Gateway>, mut closing: watch::Receiver<bool>) {
        let journal = &gateway.journal;
        // A FIFO holds too few.
        let may_pause = matches!(self.source, Source::Ring(_));
        let (mut last_read, mut turns_in_a_row) = (Instant::now(), 0_u64);
        loop {
            let stop = self.read(journal, AT_ONCE, false);
            let earlier = std::mem::replace(&mut last_read, Instant::now());
            turns_in_a_row = if last_read - earlier < 2 * PAUSE {
                turns_in_a_row + 1
            } else {
                0
            };
            let more = async {
                if stop == Stop::Empty && may_pause && turns_in_a_row > TURNS_WITHOUT_PAUSE {
                    tokio::time::sleep(PAUSE).await;
                }
                match stop {
                    Stop::Empty => drop(self.ready.readable().await.map(|mut it| it.clear_ready())),
                    Stop::LogIsFull => tokio::time::sleep(RETRY).await,
                    Stop::TurnIsOver => tokio::task::yield_now().await,
                }
            };
            let exit = async { self.exit.as_ref()?.readable().await.ok() };
            tokio::select! {
                biased;
                _ = closing.wait_for(|it| *it) => break,
                Some(_) = exit => break,
                () = more => {}
            }
        }
        if let Source::Ring(ring) = &self.source {
            ring.stop();
        }
        for _ in 0..AT_THE_END {
            match self.read(journal, 1, true) {
                Stop::Empty => break,
                Stop::LogIsFull => {
                    journal.count_executions(1, 0);
                    self.first().inspect(|it| self.advance(it));
                }
                Stop::TurnIsOver => {}
            }
        }
    }

    fn read(&mut self, journal: &Journal, most: usize, is_last: bool) -> Stop {
        if let Source::Ring(ring) = &self.source {
            let [repeated, killed] =
                [Counter::Repeated, Counter::Killed].map(|it| ring.take_count(it));
            journal.count_executions(repeated, killed);
        }
        for _ in 0..most {
            let Some(report) = self.first() else {
                return Stop::Empty;
            };
            if !journal.take_execution(&event_of(&report), is_last) {
                return Stop::LogIsFull;
            }
            self.advance(&report);
        }
        Stop::TurnIsOver
    }

    fn first(&mut self) -> Option<Vec<u8>> {
        match &mut self.source {
            Source::Ring(ring) => ring.first(),
            Source::Fifo(Some(report)) => Some(report.clone()),
            Source::Fifo(pending) => {
                let mut report = vec![0; REPORT_BYTES];
                let length = rustix::io::read(&self.ready, &mut report).ok()?;
                report.truncate(length);
                Some(pending.insert(report).clone())
            }
        }
    }

    fn advance(&mut self, past: &[u8]) {
        match &mut self.source {
            Source::Ring(ring) => ring.advance(past),
            Source::Fifo(pending) => *pending = None,
        }
    }
}
