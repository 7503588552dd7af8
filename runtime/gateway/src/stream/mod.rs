//! A TCP connection of the gateway's, on either side.

mod buffers;

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use rustix::net::{Shutdown, sockopt};
use tokio::io::{AsyncRead, AsyncWrite, Interest, ReadBuf};
use tokio::net::TcpStream;

pub use buffers::Buffer;

const KEEP_ALIVE: Duration = Duration::from_secs(30);

/// Clones are the same connection. It ends with a reset unless [`Stream::finish`] is called, so
/// that nobody takes half a stream for the whole, even if the gateway is killed.
#[derive(Clone)]
pub struct Stream(Arc<Shared>);

struct Shared {
    tcp: Arc<TcpStream>,
    input: Buffer,
    output: Buffer,
    /// Whether the last write found no room.
    is_blocked: AtomicBool,
    is_shut: AtomicBool,
}

/// For each socket, as soon as it is there.
pub fn prepare(socket: impl AsFd) -> io::Result<()> {
    sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
    sockopt::set_tcp_nodelay(&socket, true)?;
    // These find a peer that has vanished, and keep a NAT from forgetting an idle connection.
    sockopt::set_socket_keepalive(&socket, true)?;
    sockopt::set_tcp_keepidle(&socket, KEEP_ALIVE)?;
    Ok(sockopt::set_tcp_keepintvl(&socket, KEEP_ALIVE)?)
}

impl Stream {
    /// Once the handshake has begun, since a small buffer before it would cap the window for good.
    pub fn new(tcp: TcpStream) -> io::Result<Self> {
        let tcp = Arc::new(tcp);
        let [input, output] = Buffer::pair(&tcp)?;
        Ok(Self(Arc::new(Shared {
            tcp,
            input,
            output,
            is_blocked: false.into(),
            is_shut: false.into(),
        })))
    }

    pub fn tcp(&self) -> &TcpStream {
        &self.0.tcp
    }

    pub fn input(&self) -> &Buffer {
        &self.0.input
    }

    pub fn output(&self) -> &Buffer {
        &self.0.output
    }

    /// Until the peer has said that it will send no more, though some may be unread.
    pub async fn peer_has_closed(&self) {
        // Urgent data is never asked for, which leaves only the close of what this waits for.
        let _ = self.tcp().ready(Interest::PRIORITY).await;
    }

    /// Until the peer has reset it, or has been given up on.
    pub async fn has_failed(&self) {
        let _ = self.tcp().ready(Interest::ERROR).await;
    }

    pub fn is_blocked(&self) -> bool {
        self.0.is_blocked.load(Relaxed)
    }

    pub fn is_shut(&self) -> bool {
        self.0.is_shut.load(Relaxed)
    }

    /// Says that we will send no more.
    pub fn shut(&self) {
        if !self.0.is_shut.swap(true, Relaxed) {
            // The peer may be gone already.
            let _ = rustix::net::shutdown(self.tcp(), Shutdown::Write);
        }
    }

    /// Lets it end without a reset.
    pub fn finish(&self) {
        let _ = sockopt::set_socket_linger(self.tcp(), None);
    }

    /// Until the peer has all that we sent. After a close the kernel would hold it, unaccounted.
    pub async fn drain(&self) {
        self.shut();
        let mut pause = Duration::from_millis(5);
        while self.output().queued() > 0 {
            tokio::time::sleep(pause).await;
            pause = Duration::from_secs(1).min(pause * 2);
        }
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // The reader's own buffers grow with what one read gives.
        let most = into.remaining().min(self.input().size() / 4);
        loop {
            ready!(self.tcp().poll_read_ready(context))?;
            match self.tcp().try_read(into.initialize_unfilled_to(most)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => {
                    let length = outcome?;
                    // That was all there is, so no further read need find that out.
                    if (1..most).contains(&length) {
                        let is_empty = || Err::<(), _>(io::ErrorKind::WouldBlock.into());
                        let _ = self.tcp().try_io(Interest::READABLE, is_empty);
                    }
                    into.advance(length);
                    self.input().passed(length);
                    return Poll::Ready(Ok(()));
                }
            }
        }
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.0.is_blocked.store(true, Relaxed);
        loop {
            ready!(self.tcp().poll_write_ready(context))?;
            match self.tcp().try_write_vectored(slices) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => {
                    self.0.is_blocked.store(false, Relaxed);
                    return Poll::Ready(outcome.inspect(|length| self.output().passed(*length)));
                }
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.shut();
        Poll::Ready(Ok(()))
    }
}
