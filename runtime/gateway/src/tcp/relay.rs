//! Passing bytes on without copying them.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;

use crate::stream::Stream;

const PIPE_BYTES: usize = 256 << 10;
const MAX_SPARE: usize = 4;

thread_local! {
    /// An idle connection holds no pipe: the kernel allows each user only so many large ones.
    static SPARE: RefCell<Vec<(OwnedFd, OwnedFd)>> = RefCell::default();
}

/// Until `from` has finished, or either fails.
pub async fn one_way(from: &Stream, to: &Stream) -> io::Result<()> {
    let (source, sink) = (from.tcp(), to.tcp());
    loop {
        let fill = || {
            let pipe = SPARE.with_borrow_mut(Vec::pop).map_or_else(new_pipe, Ok)?;
            // What is in the pipe stays there while the other side stalls.
            match shift(source, &pipe.1, PIPE_BYTES.min(to.output().size())) {
                Ok(length) => Ok((pipe, length)),
                Err(error) => {
                    put_back(pipe);
                    Err(error)
                }
            }
        };
        let (pipe, length) = source.async_io(Interest::READABLE, fill).await?;
        let mut left = length;
        while left > 0 {
            left -= (sink.async_io(Interest::WRITABLE, || shift(&pipe.0, sink, left))).await?;
        }
        put_back(pipe);
        if length == 0 {
            to.shut();
            return Ok(());
        }
        from.input().passed(length);
        to.output().passed(length);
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
