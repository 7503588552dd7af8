//! The packets that the kernel has refused, as NFLOG tells of them.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};

use netlink_packet_core::{NetlinkBuffer, NlasIterator};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::nftables::{Attributes, open_socket, request};

pub const GROUP: u16 = 0x7274;
const CONFIGURE: u16 = 4 << 8 | 1;
const PAYLOAD: u16 = 9;
const SEQUENCE: u16 = 12;
/// Enough for any IPv4 header and the ports.
const COPIED_BYTES: u8 = 64;

#[derive(Debug, PartialEq, Eq)]
pub struct Refusal {
    pub protocol: u8,
    pub address: IpAddr,
    pub port: Option<u16>,
}

pub struct Refusals {
    expected: Option<u32>,
}

impl Default for Refusals {
    fn default() -> Self {
        Self { expected: Some(0) }
    }
}

impl Refusals {
    /// For a socket that someone else has been reading.
    pub fn resumed() -> Self {
        Self { expected: None }
    }

    /// The socket to take them from, in the caller's namespace.
    pub fn subscribe() -> io::Result<OwnedFd> {
        let (bind, copy_packet, numbered) = (1, 2, 1_u16);
        let settings = (Attributes::default().bytes(1, &[bind]))
            .bytes(2, &[0, 0, 0, COPIED_BYTES, copy_packet, 0])
            // One packet to a message, sent at once.
            .bytes(5, &1_u32.to_be_bytes())
            .bytes(6, &numbered.to_be_bytes());
        let socket = open_socket()?;
        request(&socket, &settings.message(CONFIGURE, 0, 0, GROUP))?;
        Ok(socket)
    }

    /// The next one, with how many were lost before it. `WouldBlock` if there is none.
    pub fn take(&mut self, socket: impl AsFd) -> io::Result<(Option<Refusal>, u32)> {
        let mut bytes = [0; 1024];
        let length = match recv(socket, &mut bytes, RecvFlags::DONTWAIT) {
            Err(Errno::NOBUFS) => return Ok((None, 0)),
            other => other?.0,
        };
        let message = NetlinkBuffer::new_checked(&bytes[..length]).map_err(io::Error::other)?;
        let (mut refusal, mut lost) = (None, 0);
        for attribute in NlasIterator::new(message.payload().get(4..).unwrap_or_default()) {
            let attribute = attribute.map_err(io::Error::other)?;
            match (attribute.kind(), attribute.value().first_chunk()) {
                (PAYLOAD, _) => refusal = Refusal::of(attribute.value()),
                (SEQUENCE, Some(number)) => {
                    let number = u32::from_be_bytes(*number);
                    lost = number.wrapping_sub(self.expected.unwrap_or(number));
                    self.expected = Some(number.wrapping_add(1));
                }
                _ => {}
            }
        }
        Ok((refusal, lost))
    }
}

impl Refusal {
    fn of(packet: &[u8]) -> Option<Self> {
        let first = packet.first()?;
        let (protocol, address, header) = match first >> 4 {
            4 => {
                let address: &[u8; 4] = packet.get(16..)?.first_chunk()?;
                (packet[9], (*address).into(), usize::from(first & 0xf) * 4)
            }
            _ => {
                let address: &[u8; 16] = packet.get(24..)?.first_chunk()?;
                (packet[6], (*address).into(), 40)
            }
        };
        let has_ports = [libc::IPPROTO_TCP, libc::IPPROTO_UDP].contains(&protocol.into());
        let port = packet.get(header + 2..).and_then(<[u8]>::first_chunk);
        let port = port.filter(|_| has_ports).map(|it| u16::from_be_bytes(*it));
        Some(Self {
            protocol,
            address,
            port,
        })
    }
}
