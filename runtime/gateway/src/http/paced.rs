//! A body that is read no faster than it can be sent on.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Frame, SizeHint};
use tokio::sync::oneshot;

use crate::stream::Stream;

/// Without it, hyper would fill its buffers for an HTTP/1 peer that has stalled.
pub struct Paced<B> {
    body: B,
    /// Not for HTTP/2, which has flow control. Its streams would also take each other's wake-ups.
    sink: Option<Stream>,
    _alive: oneshot::Sender<()>,
}

impl<B> Paced<B> {
    /// The receiver wakes when hyper has done with the body.
    pub fn new(body: B, sink: Option<Stream>) -> (Self, oneshot::Receiver<()>) {
        let (alive, done) = oneshot::channel();
        let paced = Self {
            body,
            sink,
            _alive: alive,
        };
        (paced, done)
    }
}

impl<B: Body + Unpin> Body for Paced<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        if let Some(sink) = &self.sink {
            // A failure shows in the next write.
            let _ = ready!(sink.tcp().poll_write_ready(context));
        }
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
