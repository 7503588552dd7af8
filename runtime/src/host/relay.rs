//! Copying a stream on a thread of its own.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::{self, JoinHandle};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, ioctl_fionbio, ioctl_fionread, read, write};
use rustix::net::{RecvFlags, SendFlags, recv, send};

const CHUNK: usize = 64 << 10;

pub struct Relay {
    from: File,
    to: File,
    is_to_socket: bool,
    ends_with_reader: bool,
    /// Read and not yet written. It is locked for each read and write, but not for a wait.
    unsent: Mutex<Vec<u8>>,
}

/// While it lasts, no byte moves.
pub struct Held<'a>(&'a Relay, MutexGuard<'a, Vec<u8>>);

/// Copies until either end closes, then closes both.
pub fn relay(from: File, to: File) -> io::Result<JoinHandle<()>> {
    Relay::start(from, to, Vec::new()).map(|(thread, _)| thread)
}

impl Relay {
    /// Writes `unsent` first.
    pub fn start(
        from: File,
        to: File,
        unsent: Vec<u8>,
    ) -> io::Result<(JoinHandle<()>, Weak<Self>)> {
        Self::spawn(from, to, unsent, false)
    }

    /// For a source that may be silent for ever: it also ends as soon as `to` has no reader.
    pub fn start_while_read(from: File, to: File) -> io::Result<Weak<Self>> {
        Self::spawn(from, to, Vec::new(), true).map(|(_, relay)| relay)
    }

    fn spawn(
        from: File,
        to: File,
        unsent: Vec<u8>,
        ends_with_reader: bool,
    ) -> io::Result<(JoinHandle<()>, Weak<Self>)> {
        let relay = Arc::new(Self {
            ends_with_reader,
            is_to_socket: to.metadata()?.file_type().is_socket(),
            from,
            to,
            unsent: unsent.into(),
        });
        let (weak, builder) = (Arc::downgrade(&relay), thread::Builder::new());
        let copy = move || while relay.step() {};
        Ok((builder.stack_size(128 << 10).spawn(copy)?, weak))
    }

    fn unsent(&self) -> MutexGuard<'_, Vec<u8>> {
        self.unsent.lock().expect("a panic ends the process")
    }

    /// Returns false at the end.
    fn step(&self) -> bool {
        if self.unsent().is_empty() {
            let mut ends = [
                PollFd::new(&self.from, PollFlags::IN),
                PollFd::new(&self.to, PollFlags::empty()),
            ];
            let _ = poll(&mut ends[..=usize::from(self.ends_with_reader)], None);
            if !ends[1].revents().is_empty() {
                return false;
            }
            let mut unsent = self.unsent();
            // Not zeroed, so that a quiet stream touches none of it.
            unsent.reserve(CHUNK);
            let count = read(&self.from, spare_capacity(&mut unsent));
            return matches!(count, Ok(1..) | Err(Errno::AGAIN | Errno::INTR));
        }
        let mut unsent = self.unsent();
        let written = if self.is_to_socket {
            send(&self.to, &unsent, SendFlags::DONTWAIT)
        } else {
            write(&self.to, &unsent)
        };
        unsent.drain(..written.unwrap_or(0));
        drop(unsent);
        if written == Err(Errno::AGAIN) {
            let _ = poll(&mut [PollFd::new(&self.to, PollFlags::OUT)], None);
        }
        matches!(written, Ok(_) | Err(Errno::AGAIN | Errno::INTR))
    }

    /// `None` during a read or a write, which lasts if the descriptor is a blocking one.
    pub fn try_hold(&self) -> Option<Held<'_>> {
        self.unsent.try_lock().ok().map(|unsent| Held(self, unsent))
    }
}

/// The relay's thread may have seen the end of the old one, and must not wait in its next read.
fn replace(old: &File, new: OwnedFd) -> io::Result<()> {
    ioctl_fionbio(&new, true)?;
    // SAFETY: the number stays open throughout, and stays `old`'s.
    match unsafe { libc::dup3(new.as_raw_fd(), old.as_raw_fd(), libc::O_CLOEXEC) } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    }
}

impl Held<'_> {
    pub fn unsent(&self) -> &[u8] {
        &self.1
    }

    /// The relay goes on with another socket. What waits in the old one is delivered first.
    pub fn replace_source(&mut self, socket: OwnedFd) -> io::Result<()> {
        let unread = self.unread()?;
        self.1.extend(unread);
        replace(&self.0.from, socket)
    }

    pub fn replace_destination(&mut self, socket: OwnedFd) -> io::Result<()> {
        replace(&self.0.to, socket)
    }

    /// What waits in the socket that the relay reads. It stays there.
    pub fn unread(&self) -> io::Result<Vec<u8>> {
        let count = usize::try_from(ioctl_fionread(&self.0.from)?).map_err(io::Error::other)?;
        let mut bytes = vec![0; count];
        let flags = RecvFlags::PEEK | RecvFlags::DONTWAIT;
        if count > 0 && recv(&self.0.from, &mut bytes[..], flags)?.0 != count {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(bytes)
    }
}
