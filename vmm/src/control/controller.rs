//! The supervisor's half, which trusts the VMM neither to answer nor to make sense.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::sockopt::{Timeout, set_socket_timeout};
use rustix::net::{
    AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, recv, send, socketpair,
};

use super::{ADD_VCPUS, DONE, FAILED, GET_MEMORY, MESSAGE_SIZE, Message, PAST_LIMIT, SET_MEMORY};

/// A healthy VMM answers at once, but it may share a small CPU quota with its guest.
const PATIENCE: Duration = Duration::from_secs(30);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// The host's way to resize a guest.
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
        self.call(SET_MEMORY, total_mib, "MiB of memory")
    }

    /// The MiB that the guest has now. It puts a block to use a moment after plugging it.
    pub fn memory(&self) -> io::Result<u64> {
        self.call(GET_MEMORY, 0, "MiB of memory")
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
            thread::sleep(POLL_INTERVAL);
        }
    }

    /// Returns once the guest can bring `total` vCPUs online. None is ever taken away.
    pub fn add_vcpus(&self, total: u8) -> io::Result<()> {
        self.call(ADD_VCPUS, total.into(), "vCPUs").map(drop)
    }

    fn call(&self, code: u64, value: u64, unit: &str) -> io::Result<u64> {
        let mut serial = self.serial.lock().unwrap();
        *serial += 1;
        let request = Message {
            serial: *serial,
            code,
            value,
        };
        match send(
            &self.socket,
            &request.encode(),
            SendFlags::NOSIGNAL | SendFlags::DONTWAIT,
        ) {
            Err(Errno::PIPE | Errno::CONNRESET) => return Err(ended()),
            Err(Errno::AGAIN) => return Err(silent()),
            result => result?,
        };
        let reply = self.reply_to(*serial)?;
        match reply.code {
            DONE => Ok(reply.value),
            PAST_LIMIT => Err(io::Error::new(
                ErrorKind::InvalidInput,
                format!(
                    "the guest can have at most {} {unit}, not {value}",
                    reply.value
                ),
            )),
            FAILED => Err(reply
                .value
                .try_into()
                .map_or_else(|_| nonsense(), io::Error::from_raw_os_error)),
            _ => Err(nonsense()),
        }
    }

    fn reply_to(&self, serial: u64) -> io::Result<Message> {
        let deadline = Instant::now() + self.patience;
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(silent());
            }
            set_socket_timeout(&self.socket, Timeout::Recv, Some(left))?;
            // One byte more, to notice a longer message. The kernel closes any descriptors in it.
            let mut bytes = [0; MESSAGE_SIZE + 1];
            let size = match recv(&self.socket, &mut bytes, RecvFlags::empty()) {
                Err(Errno::INTR | Errno::AGAIN) => continue,
                Ok((0, _)) | Err(Errno::CONNRESET) => return Err(ended()),
                result => result?.0,
            };
            let reply = Message::decode(&bytes[..size]).ok_or_else(nonsense)?;
            if reply.serial == serial {
                return Ok(reply);
            }
        }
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
