//! Passing bytes on without copying them.

use std::cell::RefCell;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::io::Interest;

use super::batching::Batching;
use crate::stream::Stream;

/// The most that Linux gives a user without privileges.
const MAX_PIPE_BYTES: usize = 1 << 20;
const FIRST_PIPE_BYTES: usize = 64 << 10;
const MAX_SPARE: usize = 4;

thread_local! {
    /// An idle connection holds no pipe: the kernel allows each user only so many large ones.
    static SPARE: RefCell<Vec<Pipe>> = RefCell::default();
}

struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    /// The most that has been asked for.
    size: usize,
}

/// Dropping it gives up the spare pipes that have grown, since all gateways are one user.
struct Transfer;

impl Drop for Transfer {
    fn drop(&mut self) {
        SPARE.with_borrow_mut(|spare| spare.retain(|it| it.size == FIRST_PIPE_BYTES));
    }
}

/// Until `from` has finished, or either fails.
pub async fn one_way(from: &Stream, to: &Stream) -> io::Result<()> {
    let (source, sink, _transfer) = (from.tcp(), to.tcp(), Transfer);
    let mut batching = Batching::of(from);
    loop {
        let fill = || {
            // What is in the pipe stays there while the other side stalls.
            let most = MAX_PIPE_BYTES.min(to.output().size());
            let pipe = Pipe::take(most)?;
            match shift(source, &pipe.writer, most) {
                Ok(length) => Ok((pipe, length)),
                Err(error) => {
                    pipe.put_back();
                    Err(error)
                }
            }
        };
        let (pipe, length) = batching
            .wait(source.async_io(Interest::READABLE, fill))
            .await?;
        let mut left = length;
        while left > 0 {
            left -= (sink.async_io(Interest::WRITABLE, || shift(&pipe.reader, sink, left))).await?;
        }
        pipe.put_back();
        if length == 0 {
            to.shut();
            return Ok(());
        }
        batching.passed(length);
        from.input().passed(length);
        to.output().passed(length);
    }
}

fn shift(from: impl AsFd, to: impl AsFd, most: usize) -> io::Result<usize> {
    Ok(splice(from, None, to, None, most, SpliceFlags::NONBLOCK)?)
}

impl Pipe {
    fn take(size: usize) -> io::Result<Self> {
        let new = || -> io::Result<_> {
            let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
            Ok(Self {
                reader,
                writer,
                size: FIRST_PIPE_BYTES,
            })
        };
        let mut pipe = SPARE.with_borrow_mut(Vec::pop).map_or_else(new, Ok)?;
        if pipe.size < size {
            // A small one is only slower.
            let _ = fcntl_setpipe_size(&pipe.writer, size);
            pipe.size = size;
        }
        Ok(pipe)
    }

    /// It must be empty.
    fn put_back(self) {
        SPARE.with_borrow_mut(|spare| spare.extend((spare.len() < MAX_SPARE).then_some(self)));
    }
}
