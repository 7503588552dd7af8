//! Copies one stream without ever blocking. A full destination holds back its own source only.

use std::os::fd::OwnedFd;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread, read, write};

const CHUNK: usize = 64 << 10;
/// More than a terminal holds beyond what FIONREAD counts.
const UNCOUNTED: u64 = 1 << 20;

pub struct Pump {
    source: OwnedFd,
    /// Without one, what is read is thrown away.
    destination: Option<OwnedFd>,
    pending: Vec<u8>,
    phase: Phase,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Phase {
    Running,
    /// The process has exited, and so much more may be its own output.
    Finishing {
        remainder: u64,
        keeps_rest: bool,
    },
    /// The rest stays in the source until there is a new destination.
    Held,
    /// The rest is from background processes. It is no fault of theirs if nobody reads it.
    Late,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// Dropping the pump passes the end on, in whichever direction it came from.
    Ended,
}

/// A pump without the host's end.
pub struct Detached {
    own: OwnedFd,
    is_input: bool,
    pending: Vec<u8>,
    phase: Phase,
}

impl Detached {
    pub fn attach(self, host: OwnedFd) -> rustix::io::Result<Pump> {
        let (source, destination) = if self.is_input {
            (host, self.own)
        } else {
            (self.own, host)
        };
        Ok(Pump {
            pending: self.pending,
            phase: self.phase,
            ..Pump::new(source, destination)?
        })
    }
}

impl Pump {
    pub fn new(source: OwnedFd, destination: OwnedFd) -> rustix::io::Result<Self> {
        ioctl_fionbio(&source, true)?;
        ioctl_fionbio(&destination, true)?;
        Ok(Self {
            source,
            destination: Some(destination),
            pending: Vec::new(),
            phase: Phase::Running,
        })
    }

    /// What has to be ready before [`Self::step`] can get further, if anything can be.
    pub fn wait(&self) -> Option<PollFd<'_>> {
        // While finishing, an empty source is news too, so it is not waited for.
        let writes = !self.pending.is_empty() || matches!(self.phase, Phase::Finishing { .. });
        match &self.destination {
            _ if self.phase == Phase::Held => None,
            Some(destination) if writes => Some(PollFd::new(destination, PollFlags::OUT)),
            _ => Some(PollFd::new(&self.source, PollFlags::IN)),
        }
    }

    pub fn has_writer(&self) -> bool {
        let mut source = [PollFd::new(&self.source, PollFlags::empty())];
        poll(&mut source, Some(&Timespec::default())) == Ok(0)
    }

    /// Ends the destination after what has been written so far, since a background process may hold
    /// the source open for ever. If it `keeps_rest`, that waits for [`Self::resume`].
    pub fn finish(&mut self, keeps_rest: bool) {
        let remainder = ioctl_fionread(&self.source).unwrap_or(0) + UNCOUNTED;
        self.phase = Phase::Finishing {
            remainder,
            keeps_rest,
        };
    }

    pub fn resume(&mut self, destination: Option<OwnedFd>) {
        self.destination = destination.filter(|it| ioctl_fionbio(it, true).is_ok());
        self.phase = Phase::Late;
    }

    /// For input, it first takes in all that the host has sent.
    pub fn detach(mut self, is_input: bool) -> Option<Detached> {
        let own = if is_input {
            self.pending.reserve(CHUNK);
            while let Ok(1..) = read(&self.source, spare_capacity(&mut self.pending)) {
                self.pending.reserve(CHUNK);
            }
            self.destination?
        } else {
            self.source
        };
        Some(Detached {
            own,
            is_input,
            pending: self.pending,
            phase: self.phase,
        })
    }

    pub fn step(&mut self) -> Flow {
        if self.pending.is_empty() && self.fill() == Flow::Ended {
            return Flow::Ended;
        }
        match &self.destination {
            Some(destination) if !self.pending.is_empty() => {
                match write(destination, &self.pending) {
                    Ok(count) => drop(self.pending.drain(..count)),
                    // A socket may be short of buffers for a moment.
                    Err(Errno::AGAIN | Errno::INTR | Errno::NOMEM) => {}
                    Err(_) if self.phase == Phase::Late => self.destination = None,
                    Err(_) => return Flow::Ended,
                }
            }
            _ => self.pending.clear(),
        }
        Flow::Open
    }

    fn fill(&mut self) -> Flow {
        self.pending.reserve(CHUNK);
        let count = match self.phase {
            Phase::Finishing { remainder: 0, .. } => Err(Errno::AGAIN),
            _ => read(&self.source, spare_capacity(&mut self.pending)),
        };
        match (count, &mut self.phase) {
            (Err(Errno::AGAIN), &mut Phase::Finishing { keeps_rest, .. }) => {
                self.destination = None;
                self.phase = if keeps_rest { Phase::Held } else { Phase::Late };
            }
            (Err(Errno::AGAIN | Errno::INTR), _) => {}
            // A terminal's master gives EIO once the other side is closed.
            (Ok(0) | Err(_), _) => return Flow::Ended,
            (Ok(count), Phase::Finishing { remainder, .. }) => {
                *remainder = remainder.saturating_sub(count as u64);
            }
            (Ok(_), _) => {}
        }
        Flow::Open
    }
}

#[cfg(test)]
mod tests {
    use std::io::{PipeReader, PipeWriter, Read, Write, pipe};

    use super::*;

    fn rig() -> (PipeWriter, Pump, PipeReader) {
        let ((source, input), (output, destination)) = (pipe().unwrap(), pipe().unwrap());
        let pump = Pump::new(source.into(), destination.into()).unwrap();
        (input, pump, output)
    }

    #[test]
    fn a_full_destination_loses_nothing() {
        let (mut input, mut pump, mut output) = rig();
        for byte in [1, 2] {
            input.write_all(&[byte; CHUNK]).unwrap();
            assert_eq!(pump.step(), Flow::Open);
        }
        drop(input);
        assert_eq!(pump.step(), Flow::Open);
        let mut chunk = vec![0; CHUNK];
        for (byte, flow) in [(1, Flow::Open), (2, Flow::Ended)] {
            output.read_exact(&mut chunk).unwrap();
            assert_eq!(chunk, [byte; CHUNK]);
            assert_eq!(pump.step(), flow);
        }
    }

    #[test]
    fn a_writer_that_stays_behind_holds_nothing_up() {
        let (mut input, mut pump, mut output) = rig();
        input.write_all(b"before").unwrap();
        assert!(pump.has_writer());
        pump.finish(true);
        assert_eq!([pump.step(), pump.step()], [Flow::Open, Flow::Open]);
        input.write_all(b"after").unwrap();
        assert!(pump.wait().is_none());
        let mut text = String::new();
        output.read_to_string(&mut text).unwrap();
        assert_eq!(text, "before");

        let (mut late, destination) = pipe().unwrap();
        pump.resume(Some(destination.into()));
        drop(input);
        assert_eq!([pump.step(), pump.step()], [Flow::Open, Flow::Ended]);
        drop(pump);
        late.read_to_string(&mut text).unwrap();
        assert_eq!(text, "beforeafter");
    }

    #[test]
    fn a_closed_destination_ends_the_flow() {
        let (mut input, mut pump, output) = rig();
        drop(output);
        input.write_all(b"unwanted").unwrap();
        assert_eq!(pump.step(), Flow::Ended);
    }
}
