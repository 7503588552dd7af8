//! The host's offers. Each is a port as four little-endian bytes, with a descriptor.

use std::collections::BTreeMap;
use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};

pub struct Inbox {
    socket: OwnedFd,
    unclaimed: BTreeMap<u32, OwnedFd>,
}

impl Inbox {
    pub fn new(socket: OwnedFd) -> Self {
        let unclaimed = BTreeMap::new();
        Self { socket, unclaimed }
    }

    pub fn claim(&mut self, port: u32) -> Result<OwnedFd> {
        self.collect()?;
        (self.unclaimed.remove(&port)).with_context(|| format!("port {port} is not on offer"))
    }

    pub fn clear(&mut self) -> Result<()> {
        self.collect().map(|()| self.unclaimed.clear())
    }

    fn collect(&mut self) -> Result<()> {
        loop {
            let mut port = [0; 4];
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
            let bytes = &mut [IoSliceMut::new(&mut port)];
            match recvmsg(&self.socket, bytes, &mut control, flags).map(|it| it.bytes) {
                Ok(0) | Err(Errno::AGAIN) => return Ok(()),
                other => other.context("receive an offer")?,
            };
            for message in control.drain() {
                if let RecvAncillaryMessage::ScmRights(offered) = message {
                    (self.unclaimed).extend(offered.map(|it| (u32::from_le_bytes(port), it)));
                }
            }
        }
    }
}
