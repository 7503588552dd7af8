//! Passing bytes on without copying them.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::net::Shutdown;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;
use tokio::net::TcpStream;

const PIPE_BYTES: usize = 256 << 10;
const MAX_SPARE: usize = 4;

thread_local! {
    /// An idle connection holds no pipe: the kernel allows each user only so many large ones.
    static SPARE: RefCell<Vec<(OwnedFd, OwnedFd)>> = RefCell::default();
}

/// Until both sides have finished, or either fails.
pub async fn between(one: &TcpStream, other: &TcpStream) -> io::Result<()> {
    tokio::try_join!(one_way(one, other), one_way(other, one)).map(drop)
}

async fn one_way(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    loop {
        let fill = || {
            let pipe = SPARE.with_borrow_mut(Vec::pop).map_or_else(new_pipe, Ok)?;
            match shift(from, &pipe.1, PIPE_BYTES) {
                Ok(length) => Ok((pipe, length)),
                Err(error) => {
                    put_back(pipe);
                    Err(error)
                }
            }
        };
        let (pipe, mut length) = from.async_io(Interest::READABLE, fill).await?;
        let has_ended = length == 0;
        while length > 0 {
            length -= (to.async_io(Interest::WRITABLE, || shift(&pipe.0, to, length))).await?;
        }
        put_back(pipe);
        if has_ended {
            // The other side may have closed already, and what it sent must still arrive.
            let _ = rustix::net::shutdown(to, Shutdown::Write);
            return Ok(());
        }
    }
}

fn shift(from: impl AsFd, to: impl AsFd, most: usize) -> io::Result<usize> {
    Ok(splice(from, None, to, None, most, SpliceFlags::NONBLOCK)?)
}

fn new_pipe() -> io::Result<(OwnedFd, OwnedFd)> {
    let pipe = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
    // A small one is only slower.
    let _ = fcntl_setpipe_size(&pipe.1, PIPE_BYTES);
    Ok(pipe)
}

/// It must be empty.
fn put_back(pipe: (OwnedFd, OwnedFd)) {
    SPARE.with_borrow_mut(|spare| spare.extend((spare.len() < MAX_SPARE).then_some(pipe)));
}
