//! Checks a packet from the other side's `lo`. On the host, that side is hostile.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

const ICMP: u8 = 1;
const TCP: u8 = 6;
const UDP: u8 = 17;
const ICMP_V6: u8 = 58;
/// An ICMP error quotes the packet that caused it from here on.
const QUOTE_AT: usize = 8;

struct Header {
    length: usize,
    /// Of the whole packet, as the header states it.
    total: usize,
    protocol: u8,
    addresses: [IpAddr; 2],
}

/// Returns its destination if it is TCP, UDP or a refusal of those, wholly within loopback.
/// Fills in its checksum, which `lo` does without.
pub fn admit(packet: &mut [u8]) -> Option<IpAddr> {
    let header = loopback_header(packet).filter(|header| header.total == packet.len())?;
    let (head, body) = packet.split_at_mut(header.length);
    let is_v4 = header.addresses[0].is_ipv4();
    let checksum_at = match (header.protocol, is_v4, *body.first()?) {
        (TCP, ..) => 16,
        (UDP, ..) => 6,
        (ICMP, true, 3) | (ICMP_V6, false, 1) => {
            loopback_header(body.get(QUOTE_AT..)?).map(|_| 2)?
        }
        _ => return None,
    };
    let field = checksum_at..checksum_at + 2;
    body.get_mut(field.clone())?.fill(0);
    let mut total = sum(body);
    if header.protocol != ICMP {
        total += sum(&head[if is_v4 { 12 } else { 8 }..]);
        total += u64::from(header.protocol) + body.len() as u64;
    }
    // In ones' complement, and never zero, which to UDP means that there is none.
    let checksum = u16::try_from(0xffff - total % 0xffff).ok()?;
    body[field].copy_from_slice(&checksum.to_be_bytes());
    Some(header.addresses[1])
}

/// Where it goes, if it opens a TCP connection.
pub fn call_in(packet: &[u8]) -> Option<SocketAddr> {
    const SYN: u8 = 0x02;
    const ACK: u8 = 0x10;
    let header = loopback_header(packet).filter(|header| header.protocol == TCP)?;
    let [_, _, high, low, .., flags] = *packet.get(header.length..)?.first_chunk::<14>()?;
    let port = u16::from_be_bytes([high, low]);
    (flags & (SYN | ACK) == SYN).then(|| SocketAddr::new(header.addresses[1], port))
}

/// Such a packet goes to both sides.
pub fn is_refusal(packet: &[u8]) -> bool {
    loopback_header(packet).is_some_and(|header| matches!(header.protocol, ICMP | ICMP_V6))
}

/// No options and no fragments: either could lead the packet somewhere else than it says.
fn loopback_header(packet: &[u8]) -> Option<Header> {
    let number = |at: usize| Some(u16::from_be_bytes(*packet.get(at..)?.first_chunk()?));
    let v4 = |at: usize| Some(Ipv4Addr::from(*packet.get(at..)?.first_chunk::<4>()?).into());
    let v6 = |at: usize| Some(Ipv6Addr::from(*packet.get(at..)?.first_chunk::<16>()?).into());
    let header = match packet.first()? {
        0x45 if number(6)? & 0x3fff == 0 => Header {
            length: 20,
            total: number(2)?.into(),
            protocol: *packet.get(9)?,
            addresses: [v4(12)?, v4(16)?],
        },
        0x60..0x70 => Header {
            length: 40,
            total: 40 + usize::from(number(4)?),
            protocol: *packet.get(6)?,
            addresses: [v6(8)?, v6(24)?],
        },
        _ => return None,
    };
    (header.addresses.iter().all(IpAddr::is_loopback)).then_some(header)
}

fn sum(bytes: &[u8]) -> u64 {
    let (pairs, odd) = bytes.as_chunks();
    let pairs = pairs
        .iter()
        .map(|pair| u64::from(u16::from_be_bytes(*pair)));
    pairs.sum::<u64>() + odd.first().map_or(0, |last| u64::from(*last) << 8)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packet(protocol: u8, from: [u8; 4], to: [u8; 4], body: &[u8]) -> Vec<u8> {
        let length = u8::try_from(20 + body.len()).unwrap();
        let start = [0x45, 0, 0, length, 0, 0, 0x40, 0, 64, protocol, 0, 0];
        [&start[..], &from, &to, body].concat()
    }

    const HOME: [u8; 4] = [127, 0, 0, 1];
    const AWAY: [u8; 4] = [192, 0, 2, 1];
    const DATAGRAM: [u8; 9] = [0x30, 0x39, 0, 53, 0, 9, 0xaa, 0xbb, b'x'];

    #[test]
    fn a_datagram_gets_its_checksum() {
        let mut packet = packet(UDP, HOME, [127, 0, 0, 11], &DATAGRAM);
        assert_eq!(admit(&mut packet), Some([127, 0, 0, 11].into()));
        assert_eq!(packet[26..28], [0x59, 0x61]);
    }

    #[test]
    fn nothing_leaves_loopback_or_speaks_of_what_is_outside() {
        let refusal = |quoted| {
            [
                &[3, 3, 0, 0, 0, 0, 0, 0],
                &packet(UDP, HOME, quoted, &[])[..],
            ]
            .concat()
        };
        assert!(admit(&mut packet(ICMP, HOME, HOME, &refusal(HOME))).is_some());
        let changed = |at: usize, byte| {
            let mut packet = packet(UDP, HOME, HOME, &DATAGRAM);
            packet[at] = byte;
            packet
        };
        for mut packet in [
            packet(UDP, HOME, AWAY, &DATAGRAM),
            packet(UDP, AWAY, HOME, &DATAGRAM),
            packet(ICMP, HOME, HOME, &refusal(AWAY)),
            packet(ICMP, HOME, HOME, &[5; 40]),
            packet(4, HOME, HOME, &packet(UDP, HOME, AWAY, &DATAGRAM)),
            changed(0, 0x46),
            changed(3, 200),
            changed(6, 0x20),
        ] {
            assert_eq!(admit(&mut packet), None, "{packet:?}");
        }
    }

    #[test]
    fn a_packet_cut_anywhere_is_refused() {
        for length in 0..38 {
            let mut packet = packet(TCP, HOME, HOME, &[0; 20]);
            packet[3] = length;
            assert_eq!(admit(&mut packet[..length.into()]), None);
        }
    }
}
