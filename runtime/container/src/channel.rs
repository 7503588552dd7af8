//! Small messages, each with at most one descriptor, between a process and its fork.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Context, Error, Result};

const MAX_MESSAGE: usize = 64 * 1024;
/// Most messages are shorter, and to clear room for the longest takes longer than to look first.
const SHORT_MESSAGE: usize = 512;

#[derive(Debug)]
pub struct Channel(OwnedFd);

impl Channel {
    pub fn pair() -> Result<(Self, Self)> {
        let (left, right) = socketpair(
            AddressFamily::UNIX,
            SocketType::SEQPACKET,
            SocketFlags::CLOEXEC,
            None,
        )
        .action("create a socket pair")?;
        Ok((Self(left), Self(right)))
    }

    /// Uses only `write`, which every usable seccomp profile allows.
    pub fn send(&self, message: &impl Serialize) -> Result<()> {
        let bytes = serde_json::to_vec(message).action("encode a message")?;
        retry_on_intr(|| rustix::io::write(&self.0, &bytes))
            .map(drop)
            .action("send a message")
    }

    pub fn send_with(&self, message: &impl Serialize, fd: BorrowedFd<'_>) -> Result<()> {
        send_descriptor(
            &self.0,
            &serde_json::to_vec(message).action("encode a message")?,
            fd,
        )
    }

    /// The next message, or `None` once the other end is closed.
    pub fn receive<T: DeserializeOwned>(&self) -> Result<Option<(T, Option<OwnedFd>)>> {
        let Some((bytes, fd)) = self.receive_bytes()? else {
            return Ok(None);
        };
        let message = serde_json::from_slice(&bytes).action("decode a message")?;
        Ok(Some((message, fd)))
    }

    /// The same for a peer that does not speak JSON.
    pub(crate) fn receive_bytes(&self) -> Result<Option<(Vec<u8>, Option<OwnedFd>)>> {
        let mut bytes = vec![0; SHORT_MESSAGE];
        let none = &mut RecvAncillaryBuffer::default();
        match self.fill(&mut bytes, none, RecvFlags::PEEK)? {
            0 => return Ok(None),
            SHORT_MESSAGE => bytes.resize(MAX_MESSAGE, 0),
            _ => {}
        }
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let length = self.fill(&mut bytes, &mut control, RecvFlags::CMSG_CLOEXEC)?;
        if length == 0 {
            return Ok(None);
        }
        let fd = control.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
            _ => None,
        });
        bytes.truncate(length);
        Ok(Some((bytes, fd)))
    }

    fn fill(
        &self,
        bytes: &mut [u8],
        control: &mut RecvAncillaryBuffer<'_>,
        flags: RecvFlags,
    ) -> Result<usize> {
        match retry_on_intr(|| recvmsg(&self.0, &mut [IoSliceMut::new(bytes)], control, flags)) {
            Err(Errno::CONNRESET) => Ok(0),
            other => Ok(other.action("receive a message")?.bytes),
        }
    }

    /// Waits for any short message. Uses only `read`, for the same reason as [`Self::send`].
    pub fn wait(&self) -> Result<()> {
        match retry_on_intr(|| rustix::io::read(&self.0, &mut [0_u8; 16]))
            .action("receive a message")?
        {
            0 => Err(Error::Refused("the runtime has gone away".into())),
            _ => Ok(()),
        }
    }
}

impl From<OwnedFd> for Channel {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Sends all of `bytes` on a Unix socket, with `fd` attached.
pub fn send_descriptor(socket: impl AsFd, bytes: &[u8], fd: BorrowedFd<'_>) -> Result<()> {
    let fds = [fd];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&fds));
    let mut rest = bytes;
    while !rest.is_empty() {
        let sent = retry_on_intr(|| {
            sendmsg(
                &socket,
                &[IoSlice::new(rest)],
                &mut control,
                SendFlags::NOSIGNAL,
            )
        })
        .action("send a descriptor")?;
        control.clear();
        rest = &rest[sent..];
    }
    Ok(())
}

/// Goes through the folder's descriptor, since a socket's path may be only 107 bytes long.
pub fn at_socket<T>(
    dir: &Path,
    name: &str,
    open: impl FnOnce(String) -> io::Result<T>,
) -> io::Result<T> {
    let dir = File::open(dir)?;
    open(format!("/proc/self/fd/{}/{name}", dir.as_raw_fd()))
}
