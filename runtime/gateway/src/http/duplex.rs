//! A connection with or without TLS.

use tokio::io::AsyncRead;
use tokio::io::AsyncWrite;

pub trait Duplex: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Duplex for T {}
