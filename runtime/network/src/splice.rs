//! Joining two stream sockets.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Weak};

use rustix::buffer::spare_capacity;
use rustix::io::{read, retry_on_intr};
use rustix::net::{SendFlags, Shutdown, send, shutdown};

const CHUNK: usize = 64 << 10;

/// The sockets, for as long as anything is copied.
pub type Spliced = Weak<[OwnedFd]>;

/// Copies both ways on threads of its own, and passes on the end of each direction.
pub fn splice(one: OwnedFd, other: OwnedFd) -> io::Result<Spliced> {
    let ends: Arc<[OwnedFd]> = Arc::new([one, other]);
    for from in [0, 1] {
        let ends = ends.clone();
        let thread = std::thread::Builder::new().stack_size(64 << 10);
        thread.spawn(move || {
            let (from, to) = (&ends[from], &ends[1 - from]);
            let _ = match copy(from, to) {
                Ok(()) => shutdown(to, Shutdown::Write),
                Err(_) => shutdown(to, Shutdown::Both).and(shutdown(from, Shutdown::Both)),
            };
        })?;
    }
    Ok(Arc::downgrade(&ends))
}

fn copy(from: &OwnedFd, to: &OwnedFd) -> rustix::io::Result<()> {
    let mut chunk = Vec::with_capacity(CHUNK);
    while retry_on_intr(|| read(from, spare_capacity(&mut chunk)))? > 0 {
        while !chunk.is_empty() {
            let sent = retry_on_intr(|| send(to, &chunk, SendFlags::NOSIGNAL))?;
            chunk.drain(..sent);
        }
    }
    Ok(())
}
