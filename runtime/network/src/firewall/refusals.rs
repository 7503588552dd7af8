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
/// In the word that has a TCP header's length and flags.
const SYN: u16 = 2;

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
        let word = |at: usize| {
            let bytes = packet.get(at..)?.first_chunk()?;
            Some(u16::from_be_bytes(*bytes))
        };
        let (protocol, address, header, length) = match first >> 4 {
            4 => {
                let address: &[u8; 4] = packet.get(16..)?.first_chunk()?;
                let header = usize::from(first & 0xf) * 4;
                (packet[9], (*address).into(), header, word(2)?.into())
            }
            _ => {
                let address: &[u8; 16] = packet.get(24..)?.first_chunk()?;
                (packet[6], (*address).into(), 40, 40 + usize::from(word(4)?))
            }
        };
        // The last acknowledgement or reset of an allowed connection can come when conntrack has
        // closed it. It is refused like any other, but it was no attempt to reach anything.
        let is_bare = |it: u16| it & SYN == 0 && length == header + usize::from(it >> 12) * 4;
        if i32::from(protocol) == libc::IPPROTO_TCP && word(header + 12).is_some_and(is_bare) {
            return None;
        }
        let has_ports = [libc::IPPROTO_TCP, libc::IPPROTO_UDP].contains(&protocol.into());
        let port = word(header + 2).filter(|_| has_ports);
        Some(Self {
            protocol,
            address,
            port,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// To port 443, with options in the TCP header.
    fn segments(flags: u8, data: u8) -> [Vec<u8>; 2] {
        let (mut v4, mut v6, mut tcp) = ([0; 20], [0; 40], [0; 32]);
        (v4[0], v4[3], v4[9]) = (0x45, 52 + data, 6);
        (v6[0], v6[5], v6[6]) = (0x60, 32 + data, 6);
        (tcp[2], tcp[3], tcp[12], tcp[13]) = (1, 187, 0x80, flags);
        [&v4[..], &v6].map(|ip| [ip, &tcp].concat())
    }

    #[test]
    fn a_segment_counts_only_if_it_opens_or_carries_something() {
        let (fin, syn, reset, ack) = (1, 2, 4, 16);
        for (flags, data, port) in [
            (syn, 0, Some(443)),
            (ack, 1, Some(443)),
            (reset, 1, Some(443)),
            (ack, 0, None),
            (fin | ack, 0, None),
            (reset, 0, None),
        ] {
            for packet in segments(flags, data) {
                assert_eq!(Refusal::of(&packet).and_then(|it| it.port), port);
            }
        }
    }
}
