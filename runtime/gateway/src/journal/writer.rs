//! Getting records into the log in their order, though its disk may be full or the file removed.

use std::collections::VecDeque;
use std::io;

use runtier_audit::{Event, Log};
use runtier_container::channel::Channel;

use super::quota::Kind;

pub struct Writer {
    log: Log,
    /// It opens the file that has the log's name now.
    supervisor: Channel,
    /// Of what has happened already. Nothing new happens while there are any, which bounds them.
    owed: VecDeque<Event>,
    /// By [`Kind`].
    counts: [u64; 4],
    is_behind: bool,
}

impl Writer {
    pub fn new(log: Log, supervisor: Channel) -> Self {
        Self {
            log,
            supervisor,
            owed: VecDeque::new(),
            counts: [0; 4],
            is_behind: false,
        }
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Succeeds only if the log is up to date, and has room for more.
    pub fn reserve(&mut self) -> io::Result<()> {
        let outcome = self.follow_name().and_then(|()| self.log.reserve());
        self.note(outcome)?;
        if self.is_behind || !self.owed.is_empty() {
            self.flush()?;
        }
        Ok(())
    }

    /// For what is about to happen, after [`Self::reserve`].
    pub fn write(&mut self, event: &Event) -> io::Result<()> {
        let outcome = self.log.record(event);
        self.note(outcome)
    }

    /// For what has happened. It is written now, or once there is room.
    pub fn owe(&mut self, event: Event) {
        self.owed.push_back(event);
        let outcome = self.follow_name().and_then(|()| self.write_owed());
        let _ = self.note(outcome);
    }

    pub fn count(&mut self, kind: Kind, count: u64) {
        self.counts[kind as usize] += count;
    }

    /// Writes all that is owed or counted, and says whether there were counts.
    pub fn flush(&mut self) -> io::Result<bool> {
        let counts @ [allowed, denied, secret, process] = self.counts;
        let outcome = self.follow_name().and_then(|()| self.write_owed());
        self.note(outcome)?;
        if counts != [0; 4] {
            self.write(&Event::Suppressed {
                allowed,
                denied,
                secret,
                process: process.try_into().ok(),
            })?;
        }
        (self.counts, self.is_behind) = ([0; 4], false);
        Ok(counts != [0; 4])
    }

    fn write_owed(&mut self) -> io::Result<()> {
        while let Some(event) = self.owed.front() {
            self.log.record(event)?;
            self.owed.pop_front();
        }
        Ok(())
    }

    fn follow_name(&mut self) -> io::Result<()> {
        if !self.log.may_have_moved()? {
            return Ok(());
        }
        self.supervisor.send(&()).map_err(io::Error::other)?;
        let answer = self.supervisor.receive::<()>().map_err(io::Error::other)?;
        let file = answer.and_then(|((), file)| file);
        let file = file.ok_or_else(|| io::Error::other("it cannot be opened again"))?;
        if let Some(records) = self.log.continue_in(file.into())? {
            self.owed.push_front(Event::LogReplaced { records });
        }
        Ok(())
    }

    fn note(&mut self, outcome: io::Result<()>) -> io::Result<()> {
        self.is_behind |= outcome.is_err();
        outcome
    }
}
