//! Offers: the only way for a connection to come about.
//!
//! An offer is one `SOCK_SEQPACKET` message: a port as four little-endian bytes, and a stream
//! socket by `SCM_RIGHTS`. The VMM therefore neither listens nor connects.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::Errno;
use rustix::net::{AddressFamily, RecvFlags, SocketFlags, SocketType, socketpair};

use crate::descriptors;

/// Past this many unclaimed offers, the oldest is withdrawn.
const MAX_UNCLAIMED: usize = 1024;

/// The host's way to let the guest connect.
#[derive(Debug)]
pub struct Offers(OwnedFd);

impl Offers {
    /// Returns the sending half, and the half for [`Resources::offers`](crate::Resources::offers).
    pub fn pair() -> io::Result<(Self, OwnedFd)> {
        let (sender, receiver) = socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )?;
        Ok((Self(sender), receiver))
    }

    /// Lets the guest connect once to `port` on the host's CID, from the moment
    /// that this returns, and returns the host's end of that connection.
    ///
    /// The stream can be written, shut down or closed at once; the guest finds it all when it
    /// connects. It reads end-of-file if the VMM ends or the port is offered again first.
    ///
    /// It never waits for the VMM: if a few hundred offers lie unread, it fails with `WouldBlock`.
    pub fn offer(&self, port: u32) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        self.offer_file(port, theirs.as_fd()).map(|()| ours)
    }

    /// Offers a descriptor that is there already.
    pub fn offer_file(&self, port: u32, file: BorrowedFd<'_>) -> io::Result<()> {
        descriptors::send(&self.0, &port.to_le_bytes(), &[file])?;
        Ok(())
    }
}

impl AsFd for Offers {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// The VMM's half.
pub struct Inbox {
    socket: OwnedFd,
    unclaimed: VecDeque<(u32, OwnedFd)>,
}

impl AsFd for Inbox {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

impl Inbox {
    pub fn new(socket: OwnedFd) -> Self {
        Self {
            socket,
            unclaimed: VecDeque::new(),
        }
    }

    /// Takes the socket offered for `port`, even if the offer was sent a moment ago.
    pub fn claim(&mut self, port: u32) -> io::Result<Option<OwnedFd>> {
        self.collect()?;
        let position = self.unclaimed.iter().position(|offer| offer.0 == port);
        Ok(position
            .and_then(|position| self.unclaimed.remove(position))
            .map(|offer| offer.1))
    }

    /// Reads every offer that has been sent.
    pub fn collect(&mut self) -> io::Result<()> {
        loop {
            let mut port = [0; 4];
            let mut sockets =
                match descriptors::receive(&self.socket, &mut port, RecvFlags::DONTWAIT) {
                    Ok((size, sockets)) if size == port.len() => sockets,
                    // With the sender gone there are no more offers, and the old ones stand.
                    Ok((0, _)) | Err(Errno::AGAIN) => return Ok(()),
                    Ok(_) => return Err(io::Error::other("an offer is too short")),
                    Err(error) => return Err(error.into()),
                };
            // At our limit on descriptors the kernel closes the socket, which tells its other end.
            if let Some(socket) = sockets.pop() {
                self.keep(u32::from_le_bytes(port), socket);
            }
        }
    }

    pub fn unclaimed(&self) -> impl Iterator<Item = &(u32, OwnedFd)> {
        self.unclaimed.iter()
    }

    pub fn keep(&mut self, port: u32, socket: OwnedFd) {
        self.unclaimed.retain(|offer| offer.0 != port);
        if self.unclaimed.len() == MAX_UNCLAIMED {
            self.unclaimed.pop_front();
        }
        self.unclaimed.push_back((port, socket));
    }
}
