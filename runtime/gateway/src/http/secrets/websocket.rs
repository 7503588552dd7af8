//! Masking what a server sends on a WebSocket, where a secret may span the frames of a message.

use std::collections::VecDeque;
use std::io;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};

use super::{Mask, Masker};

const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;
/// For extensions, of which none was agreed.
const RESERVED: u8 = 0x70;
const MAX_CONTROL: u8 = 125;
/// Frames may wait behind the bytes that the masker holds.
const MAX_WAITING: usize = 1024;

enum Piece {
    Ready(Vec<u8>),
    /// This many bytes from the masker.
    Payload(usize),
}

/// The frames keep their sizes and their order.
pub async fn pass(
    server: impl AsyncRead + Unpin,
    client: impl AsyncWrite + Unpin,
    mask: &Mask,
) -> io::Result<()> {
    let (mut server, mut masker) = (BufReader::new(server), Masker::new(mask.clone()));
    let mut output = Output {
        client,
        waiting: VecDeque::new(),
        released: VecDeque::new(),
    };
    while !server.fill_buf().await?.is_empty() {
        let (mut head, mut left) = read_head(&mut server).await?;
        let kind = head[0];
        if kind & CONTROL != 0 {
            let mut payload = vec![0; head[1].into()];
            server.read_exact(&mut payload).await?;
            head.extend(mask.apply(&payload));
            left = 0;
        }
        output.waiting.push_back(Piece::Ready(head));
        while left > 0 {
            let bytes = server.fill_buf().await?;
            let length = bytes.len().min(left.try_into().unwrap_or(usize::MAX));
            if length == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            output.released.extend(masker.push(&bytes[..length]));
            output.waiting.push_back(Piece::Payload(length));
            server.consume(length);
            left -= length as u64;
            if left > 0 {
                output.send().await?;
            }
        }
        if kind & (FINAL | CONTROL) == FINAL {
            output.released.extend(masker.finish());
        }
        output.send().await?;
    }
    output.client.shutdown().await
}

/// With the length of the payload.
async fn read_head(server: &mut (impl AsyncRead + Unpin)) -> io::Result<(Vec<u8>, u64)> {
    let (kind, short) = (server.read_u8().await?, server.read_u8().await?);
    let width = match short {
        _ if kind & RESERVED != 0 => return Err(io::ErrorKind::InvalidData.into()),
        ..=MAX_CONTROL => return Ok((vec![kind, short], short.into())),
        126 if kind & CONTROL == 0 => 2,
        127 if kind & CONTROL == 0 => 8,
        _ => return Err(io::ErrorKind::InvalidData.into()),
    };
    let mut length = [0; 8];
    server.read_exact(&mut length[8 - width..]).await?;
    let head = [&[kind, short], &length[8 - width..]].concat();
    Ok((head, u64::from_be_bytes(length)))
}

struct Output<W> {
    client: W,
    waiting: VecDeque<Piece>,
    released: VecDeque<u8>,
}

impl<W: AsyncWrite + Unpin> Output<W> {
    async fn send(&mut self) -> io::Result<()> {
        let mut bytes = Vec::new();
        while let Some(piece) = self.waiting.pop_front() {
            match piece {
                Piece::Ready(ready) => bytes.extend(ready),
                Piece::Payload(length) => {
                    let there = length.min(self.released.len());
                    bytes.extend(self.released.drain(..there));
                    if there < length {
                        self.waiting.push_front(Piece::Payload(length - there));
                        break;
                    }
                }
            }
        }
        if self.waiting.len() > MAX_WAITING {
            return Err(io::ErrorKind::InvalidData.into());
        }
        self.client.write_all(&bytes).await?;
        self.client.flush().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_secret_is_masked_across_frames_and_a_ping_between_them() {
        let mask = Mask::default();
        mask.add(b"secret");
        let (sent, mut got) = (
            b"\x01\x05a sec\x89\x06secret\x80\x05ret b\x81\x03sec",
            Vec::new(),
        );
        pass(&sent[..], &mut got, &mask).await.unwrap();
        assert_eq!(got, b"\x01\x05a ***\x89\x06******\x80\x05*** b\x81\x03sec");
    }
}
