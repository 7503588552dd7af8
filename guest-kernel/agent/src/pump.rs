//! Copies one stream without ever blocking. A full destination holds back its own source only.

use std::os::fd::OwnedFd;

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread, read, write};

const CHUNK: usize = 64 << 10;
/// More than a terminal holds beyond what FIONREAD counts.
const UNCOUNTED: u64 = 1 << 20;

pub struct Pump {
    source: OwnedFd,
    /// Without one, what is read is thrown away.
    destination: Option<OwnedFd>,
    pending: Vec<u8>,
    /// Once the process has exited, how much more may be its output.
    remainder: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// Dropping the pump passes the end on, in whichever direction it came from.
    Ended,
}

impl Pump {
    pub fn new(source: OwnedFd, destination: OwnedFd) -> rustix::io::Result<Self> {
        ioctl_fionbio(&source, true)?;
        ioctl_fionbio(&destination, true)?;
        Ok(Self {
            source,
            destination: Some(destination),
            pending: Vec::new(),
            remainder: None,
        })
    }

    /// What has to be ready before [`Self::step`] can get further.
    pub fn wait(&self) -> PollFd<'_> {
        match &self.destination {
            // With a remainder, an empty source is news too, so it is not waited for.
            Some(destination) if !self.pending.is_empty() || self.remainder.is_some() => {
                PollFd::new(destination, PollFlags::OUT)
            }
            _ => PollFd::new(&self.source, PollFlags::IN),
        }
    }

    /// Ends the destination after what has been written so far. A background process may hold the
    /// source open for ever: it neither delays the exit status nor gets SIGPIPE.
    pub fn finish(&mut self) {
        self.remainder = Some(ioctl_fionread(&self.source).unwrap_or(0) + UNCOUNTED);
    }

    pub fn step(&mut self) -> Flow {
        if self.pending.is_empty() {
            if self.remainder == Some(0) {
                self.destination = None;
            }
            self.pending.reserve(CHUNK);
            match read(&self.source, spare_capacity(&mut self.pending)) {
                Err(Errno::AGAIN) if self.remainder.is_some() => self.destination = None,
                Err(Errno::AGAIN | Errno::INTR) => {}
                // A terminal's master gives EIO once the other side is closed.
                Ok(0) | Err(_) => return Flow::Ended,
                Ok(count) => {
                    self.remainder = self.remainder.map(|left| left.saturating_sub(count as u64));
                }
            }
        }
        match &self.destination {
            Some(destination) if !self.pending.is_empty() => {
                match write(destination, &self.pending) {
                    Ok(count) => drop(self.pending.drain(..count)),
                    // A socket may be short of buffers for a moment.
                    Err(Errno::AGAIN | Errno::INTR | Errno::NOMEM) => {}
                    Err(_) => return Flow::Ended,
                }
            }
            _ => self.pending.clear(),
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
        pump.finish();
        assert_eq!([pump.step(), pump.step()], [Flow::Open, Flow::Open]);
        input.write_all(b"after").unwrap();
        assert_eq!(pump.step(), Flow::Open);
        let mut text = String::new();
        output.read_to_string(&mut text).unwrap();
        assert_eq!(text, "before");
    }

    #[test]
    fn a_closed_destination_ends_the_flow() {
        let (mut input, mut pump, output) = rig();
        drop(output);
        input.write_all(b"unwanted").unwrap();
        assert_eq!(pump.step(), Flow::Ended);
    }
}
