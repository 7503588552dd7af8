//! The supervisor's half, which trusts the VMM neither to answer nor to make sense.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, recv, socketpair};

use super::{
    ADD_VCPUS, DONE, EXPLAINED, FAILED, GET_MEMORY, GIVE_WAY, MAX_EXPLANATION, MESSAGE_SIZE,
    Message, PAST_LIMIT, PAUSE, REBASE, RESUME, SAVE, SET_MEMORY, SNAPSHOT, SUSPEND, TRAFFIC,
};
use crate::{Budget, Image, Notes, descriptors};

/// A healthy VMM answers at once, but it may share a small CPU quota with its guest.
const PATIENCE: Duration = Duration::from_secs(30);
/// A save writes all of the guest's memory, and its caller holds the container's lock meanwhile.
const SAVE_PATIENCE: Duration = Duration::from_secs(3600);
/// A start waits for a guest to grow a little, and a guest that shrinks may take minutes.
const MIN_POLL_INTERVAL: Duration = Duration::from_micros(200);
const MAX_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The host's way to resize, pause and save a guest.
///
/// The VMM answers from the start of [`Machine::run`](crate::Machine::run), whether or not the guest
/// has booted. A call that has no answer after 30 s fails with `TimedOut`. The sizes that come back
/// are the VMM's word: do not derive a limit on the VMM from them.
#[derive(Debug)]
pub struct Controller {
    socket: OwnedFd,
    /// That of the latest request, held until its reply.
    serial: Mutex<u64>,
    pub(super) patience: Duration,
}

impl Controller {
    /// Returns this half, and the half for [`Resources::control`](crate::Resources::control).
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (socket, theirs) = socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((
            Self {
                socket,
                serial: Mutex::new(0),
                patience: PATIENCE,
            },
            theirs,
        ))
    }

    /// Asks the guest to grow or shrink to `total_mib`, and does not wait for it to.
    ///
    /// Returns the total that it will aim for: what it booted with, plus whole blocks of 2 MiB.
    pub fn set_memory(&self, total_mib: u64) -> io::Result<u64> {
        self.resize(SET_MEMORY, total_mib, "MiB of memory")
    }

    /// The MiB that the guest has now. It puts a block to use a moment after plugging it.
    pub fn memory(&self) -> io::Result<u64> {
        self.resize(GET_MEMORY, 0, "MiB of memory")
    }

    /// Waits until the guest has the total that [`Controller::set_memory`] returned, or until
    /// `timeout` has passed, and returns what it has then.
    pub fn wait_for_memory(&self, total_mib: u64, timeout: Duration) -> io::Result<u64> {
        let start = Instant::now();
        loop {
            let now = self.memory()?;
            if now == total_mib || start.elapsed() >= timeout {
                return Ok(now);
            }
            thread::sleep((start.elapsed() / 8).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
        }
    }

    /// Returns once the guest can bring `total` vCPUs online. None is ever taken away.
    pub fn add_vcpus(&self, total: u8) -> io::Result<()> {
        self.resize(ADD_VCPUS, total.into(), "vCPUs").map(drop)
    }

    /// Returns once no vCPU runs and no device is at work. The guest's clock does not stop.
    ///
    /// After an error the guest may yet pause, so call [`Controller::resume`] in any case.
    pub fn pause(&self) -> io::Result<()> {
        done(self.call(PAUSE, 0, &[], self.patience)?).map(drop)
    }

    /// Writes a paused guest into two empty files, within an hour. It does not sync them.
    /// The guest stays paused and intact, even after an error, and the VMM keeps neither file.
    pub fn save(&self, image: &Image) -> io::Result<()> {
        let files = [image.state.as_fd(), image.memory.as_fd()];
        done(self.call(SAVE, 0, &files, SAVE_PATIENCE)?).map(drop)
    }

    /// Like [`Controller::save`]. If it writes only the changes, the notes, in an empty file, say which.
    pub fn snapshot(&self, image: &Image, notes: &File, budget: Budget) -> io::Result<Notes> {
        self.save_with_notes(SNAPSHOT, image, notes, budget)
    }

    /// The same for [`Machine::wake`](crate::Machine::wake). The notes also list the VMM's
    /// descriptors that have to stay open.
    pub fn suspend(&self, image: &Image, notes: &File, budget: Budget) -> io::Result<Notes> {
        self.save_with_notes(SUSPEND, image, notes, budget)
    }

    fn save_with_notes(
        &self,
        code: u64,
        image: &Image,
        notes: &File,
        budget: Budget,
    ) -> io::Result<Notes> {
        let files = [image.state.as_fd(), image.memory.as_fd(), notes.as_fd()];
        done(self.call(code, budget.into(), &files, SAVE_PATIENCE)?)?;
        Notes::read(notes)
    }

    /// Maps the memory from the file that all of it has just been saved to, so that the next save
    /// can tell what has changed. After a failure, the next has to save it all.
    pub fn rebase(&self, memory: BorrowedFd<'_>) -> io::Result<()> {
        done(self.call(REBASE, 0, &[memory], SAVE_PATIENCE)?).map(drop)
    }

    /// Has a paused guest let go of its file locks until it is resumed, and lists its streams.
    pub fn give_way(&self, notes: &File) -> io::Result<Notes> {
        done(self.call(GIVE_WAY, 0, &[notes.as_fd()], self.patience)?)?;
        Notes::read(notes)
    }

    /// A number that changes with each unicast frame, and each byte of a stream on another port.
    pub fn traffic(&self, quiet_port: u32) -> io::Result<u64> {
        done(self.call(TRAFFIC, quiet_port.into(), &[], self.patience)?)
    }

    /// Does nothing to a guest that is not paused.
    pub fn resume(&self) -> io::Result<()> {
        done(self.call(RESUME, 0, &[], self.patience)?).map(drop)
    }

    fn resize(&self, code: u64, value: u64, unit: &str) -> io::Result<u64> {
        let reply = self.call(code, value, &[], self.patience)?;
        if reply.code == PAST_LIMIT {
            let limit = reply.value;
            let cause = format!("the guest can have at most {limit} {unit}, not {value}");
            return Err(io::Error::new(ErrorKind::InvalidInput, cause));
        }
        done(reply)
    }

    fn call(
        &self,
        code: u64,
        value: u64,
        files: &[BorrowedFd<'_>],
        patience: Duration,
    ) -> io::Result<Message> {
        let mut serial = self.serial.lock().unwrap();
        *serial += 1;
        let request = Message {
            serial: *serial,
            code,
            value,
        };
        match descriptors::send(&self.socket, &request.encode(), files) {
            Err(Errno::PIPE | Errno::CONNRESET) => return Err(ended()),
            Err(Errno::AGAIN) => return Err(silent()),
            result => result?,
        };
        self.reply_to(*serial, Instant::now() + patience)
    }

    fn reply_to(&self, serial: u64, deadline: Instant) -> io::Result<Message> {
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(silent());
            }
            set_socket_timeout(&self.socket, Timeout::Recv, Some(left))?;
            // The kernel closes any descriptors in the message.
            let mut bytes = [0; MESSAGE_SIZE + MAX_EXPLANATION];
            let size = match recv(&self.socket, &mut bytes, RecvFlags::empty()) {
                Err(Errno::INTR | Errno::AGAIN) => continue,
                Ok((0, _)) | Err(Errno::CONNRESET) => return Err(ended()),
                result => result?.0,
            };
            let (reply, text) = bytes[..size].split_at(size.min(MESSAGE_SIZE));
            let reply = Message::decode(reply)
                .filter(|reply| reply.code == EXPLAINED || text.is_empty())
                .ok_or_else(nonsense)?;
            match reply.code {
                _ if reply.serial != serial => {}
                EXPLAINED => {
                    let line = String::from_utf8_lossy(text).replace(char::is_control, " ");
                    return Err(io::Error::other(line));
                }
                _ => return Ok(reply),
            }
        }
    }
}

fn done(reply: Message) -> io::Result<u64> {
    match (reply.code, reply.value.try_into()) {
        (DONE, _) => Ok(reply.value),
        (FAILED, Ok(errno)) => Err(io::Error::from_raw_os_error(errno)),
        _ => Err(nonsense()),
    }
}

impl AsFd for Controller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

fn ended() -> io::Error {
    io::Error::new(ErrorKind::BrokenPipe, "the VMM has ended")
}

fn silent() -> io::Error {
    io::Error::new(ErrorKind::TimedOut, "the VMM does not answer")
}

fn nonsense() -> io::Error {
    io::Error::new(ErrorKind::InvalidData, "the VMM's answer makes no sense")
}
