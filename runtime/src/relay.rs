//! Copying a stream on a thread of its own.

use std::fs::File;
use std::io::{self, Write};
use std::thread::{self, JoinHandle};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, poll};

/// Copies until either end closes, then closes both.
pub fn relay(mut from: File, mut to: File) -> io::Result<JoinHandle<()>> {
    let copy = move || {
        // Not zeroed, so that a quiet stream touches none of it.
        let mut buffer = Vec::with_capacity(64 << 10);
        while let Ok(1..) = when_ready(&mut from, PollFlags::IN, |file| {
            buffer.clear();
            Ok(rustix::io::read(file, spare_capacity(&mut buffer))?)
        }) {
            let mut rest = &buffer[..];
            while !rest.is_empty() {
                let Ok(written) = when_ready(&mut to, PollFlags::OUT, |file| file.write(rest))
                else {
                    return;
                };
                rest = &rest[written..];
            }
        }
    };
    thread::Builder::new().stack_size(128 << 10).spawn(copy)
}

/// The user's descriptors may be non-blocking.
fn when_ready(
    file: &mut File,
    event: PollFlags,
    mut transfer: impl FnMut(&mut File) -> io::Result<usize>,
) -> io::Result<usize> {
    loop {
        match transfer(file) {
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted
                ) =>
            {
                let _ = poll(&mut [PollFd::new(file, event)], None);
            }
            other => return other,
        }
    }
}
