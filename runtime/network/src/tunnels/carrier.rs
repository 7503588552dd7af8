//! Turns the tap's frames into the tunnels' packets, and back.

use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::sync::Arc;
use std::thread::JoinHandle;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{read, retry_on_intr, write};

/// The tap's `virtio_net_hdr`. Nothing is offloaded, so it is all zeroes.
const FRAME_AT: usize = 10;
/// After two MAC addresses.
const TAG_AT: usize = FRAME_AT + 12;
const PACKET_AT: usize = TAG_AT + 6;
const MAX_PACKET: usize = 64 << 10;
/// How many packets one direction may move before the others get their turn.
const BATCH: usize = 64;

const VLAN: [u8; 2] = [0x81, 0x00];
const IPV4: [u8; 2] = [0x08, 0x00];
const IPV6: [u8; 2] = [0x86, 0xdd];

pub struct Port {
    pub vlan: u16,
    pub device: Arc<File>,
    pub mac: [u8; 6],
    pub broadcasts: Vec<[u8; 4]>,
}

/// Dropping it waits until the thread has let go of the descriptors.
pub struct Carrier(PipeWriter, Option<JoinHandle<()>>);

impl Carrier {
    pub fn start(tap: Arc<File>, ports: Vec<Port>) -> io::Result<Self> {
        let (stopped, stop) = io::pipe()?;
        let thread = std::thread::Builder::new().spawn(move || carry(&tap, &ports, &stopped))?;
        Ok(Self(stop, Some(thread)))
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        let _ = write(&self.0, &[0]);
        let _ = self.1.take().map(JoinHandle::join);
    }
}

/// As on any link, a packet that cannot be written is lost.
fn carry(tap: &File, ports: &[Port], stopped: &PipeReader) {
    let mut waits = vec![
        PollFd::new(stopped, PollFlags::IN),
        PollFd::new(tap, PollFlags::IN),
    ];
    waits.extend((ports.iter()).map(|port| PollFd::new(&port.device, PollFlags::IN)));
    let mut buffer = vec![0; PACKET_AT + MAX_PACKET];
    while retry_on_intr(|| poll(&mut waits, None)).is_ok() && waits[0].revents().is_empty() {
        for _ in (0..BATCH).take_while(|_| !waits[1].revents().is_empty()) {
            let Ok(length) = read(tap, &mut buffer[..]) else {
                break;
            };
            if let Some((vlan, packet)) = packet_in(&buffer[..length])
                && let Some(port) = ports.iter().find(|port| port.vlan == vlan)
            {
                let _ = write(&port.device, packet);
            }
        }
        for (port, wait) in ports.iter().zip(&waits[2..]) {
            for _ in (0..BATCH).take_while(|_| !wait.revents().is_empty()) {
                let Ok(length) = read(&port.device, &mut buffer[PACKET_AT..]) else {
                    break;
                };
                let frame = &mut buffer[..PACKET_AT + length];
                if port.add_header(frame).is_some() {
                    let _ = write(tap, frame);
                }
            }
        }
    }
}

/// With its VLAN. ARP and neighbour discovery are the host's business.
fn packet_in(frame: &[u8]) -> Option<(u16, &[u8])> {
    let (&[.., a, b, c, d, e, f], packet) = frame.split_first_chunk::<PACKET_AT>()?;
    let is_discovery = || packet.get(6) == Some(&58) && matches!(packet.get(40), Some(133..=137));
    let is_wanted = [e, f] == IPV4 || [e, f] == IPV6 && !is_discovery();
    ([a, b] == VLAN && is_wanted).then_some((u16::from_be_bytes([c, d]) & 0xfff, packet))
}

impl Port {
    /// For one neighbour the destination stays zero, and the host fills it in.
    fn add_header(&self, frame: &mut [u8]) -> Option<()> {
        let (header, packet) = frame.split_at_mut_checked(PACKET_AT)?;
        let (kind, to) = match packet.first()? >> 4 {
            4 => match *packet.get(16..)?.first_chunk()? {
                [224..240, a, b, c] => (IPV4, [0x01, 0x00, 0x5e, a & 0x7f, b, c]),
                to if to == [0xff; 4] || self.broadcasts.contains(&to) => (IPV4, [0xff; 6]),
                _ => (IPV4, [0; 6]),
            },
            6 => match *packet.get(24..)?.first_chunk::<16>()? {
                [0xff, .., a, b, c, d] => (IPV6, [0x33, 0x33, a, b, c, d]),
                _ => (IPV6, [0; 6]),
            },
            _ => return None,
        };
        let vlan = self.vlan.to_be_bytes();
        let parts: [&[u8]; 6] = [&[0; FRAME_AT], &to, &self.mac, &VLAN, &vlan, &kind];
        (header.iter_mut().zip(parts.into_iter().flatten())).for_each(|(at, byte)| *at = *byte);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framed(packet: &[u8]) -> Vec<u8> {
        let port = Port {
            vlan: 7,
            device: File::open("/dev/null").unwrap().into(),
            mac: [2, 0, 0, 0, 0, 9],
            broadcasts: vec![[192, 0, 2, 255]],
        };
        let mut frame = [&[0xaa; PACKET_AT], packet].concat();
        port.add_header(&mut frame).map_or(Vec::new(), |()| frame)
    }

    fn v4(to: [u8; 4]) -> Vec<u8> {
        [&[0x45][..], &[0; 15], &to].concat()
    }

    #[test]
    fn only_a_group_gets_its_mac_address_here() {
        for (to, mac) in [
            ([192, 0, 2, 1], [0; 6]),
            ([192, 0, 2, 255], [0xff; 6]),
            ([255; 4], [0xff; 6]),
            ([239, 255, 0, 251], [1, 0, 0x5e, 0x7f, 0, 251]),
        ] {
            let frame = framed(&v4(to));
            assert_eq!(frame[FRAME_AT..][..6], mac);
            assert_eq!(packet_in(&frame), Some((7, &v4(to)[..])));
        }
    }

    #[test]
    fn discovery_and_cut_packets_are_dropped() {
        let mut icmp = [0; 44];
        (icmp[0], icmp[6], icmp[40]) = (0x60, 58, 128);
        assert!(packet_in(&framed(&icmp)).is_some());
        icmp[40] = 135;
        assert_eq!(packet_in(&framed(&icmp)), None);
        assert!(framed(&icmp[..39]).is_empty());
        assert_eq!(packet_in(&[0; PACKET_AT - 1]), None);
    }
}
