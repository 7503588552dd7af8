//! DNS over TCP: each message follows its length.

use std::io;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::stream::Stream;

pub async fn read_message(stream: &mut Stream) -> io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await?;
    Ok(message)
}

pub async fn write_message(stream: &mut Stream, message: &[u8]) -> io::Result<()> {
    let length = u16::try_from(message.len()).map_err(io::Error::other)?;
    let framed = [&length.to_be_bytes(), message].concat();
    stream.write_all(&framed).await
}
