//! Packets from the guest's `lo`, which the supervisor sends again through a raw socket.

// The file needs nothing else, and its crate would bring a container runtime to instrument.
#[path = "../../../../runtime/network/src/loopback/packet.rs"]
mod packet;

use std::net::{IpAddr, Ipv6Addr};

use crate::Input;

const TCP: u8 = 6;
const UDP: u8 = 17;
const ICMP: u8 = 1;
const ICMP_V6: u8 = 58;

pub fn run(input: &mut Input<'_>) -> bool {
    let sent = input.rest();
    let mut admitted = sent.to_vec();
    let Some(destination) = packet::admit(&mut admitted) else {
        return false;
    };
    let (protocol, addresses, body) = within_loopback(&admitted);
    let call = packet::call_in(&admitted);
    assert!(call.is_none_or(|to| protocol == TCP && to.ip() == destination));
    assert_eq!(
        packet::is_refusal(&admitted),
        protocol != TCP && protocol != UDP
    );
    let stated = &addresses[addresses.len() / 2..];
    match destination {
        IpAddr::V4(address) => assert_eq!(address.octets(), stated),
        IpAddr::V6(address) => assert_eq!(address.octets(), stated),
    }
    match (protocol, destination.is_ipv4(), body[0]) {
        (TCP | UDP, ..) => {}
        (ICMP, true, 3) | (ICMP_V6, false, 1) => drop(within_loopback(&body[8..])),
        other => panic!("{other:?} was admitted"),
    }
    let length = u32::try_from(body.len()).unwrap().to_be_bytes();
    let pseudo_header = [addresses, &[0, protocol], &length].concat();
    let covered = [
        if protocol == ICMP {
            &[]
        } else {
            &pseudo_header[..]
        },
        body,
    ]
    .concat();
    let pair = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(*pair.get(1).unwrap_or(&0));
    assert_eq!(covered.chunks(2).map(pair).sum::<u64>() % 0xffff, 0);
    let changed = sent.iter().zip(&admitted).filter(|(old, new)| old != new);
    assert!(changed.count() <= 2, "more than the checksum has changed");
    true
}

/// Reads a header as the kernel would: the protocol, both addresses, and what follows.
fn within_loopback(packet: &[u8]) -> (u8, &[u8], &[u8]) {
    if packet[0] >> 4 == 6 {
        let home = Ipv6Addr::LOCALHOST.octets();
        assert_eq!(packet[8..40], [home, home].concat());
        return (packet[6], &packet[8..40], &packet[40..]);
    }
    assert_eq!(packet[0], 0x45, "it has options");
    assert_eq!([packet[6] & 0x3f, packet[7]], [0, 0], "it is a fragment");
    assert_eq!([packet[12], packet[16]], [127, 127]);
    (packet[9], &packet[12..20], &packet[20..])
}

pub fn samples() -> Vec<Vec<u8>> {
    let v4 = |protocol, body: &[u8]| {
        let length = u8::try_from(20 + body.len()).unwrap();
        let start = [0x45, 0, 0, length, 0, 0, 0x40, 0, 64, protocol, 0, 0];
        [&start[..], &[127, 0, 0, 1, 127, 0, 0, 11], body].concat()
    };
    let v6 = |protocol, body: &[u8]| {
        let (length, home) = (
            u8::try_from(body.len()).unwrap(),
            Ipv6Addr::LOCALHOST.octets(),
        );
        [
            &[0x60, 0, 0, 0, 0, length, protocol, 64][..],
            &home,
            &home,
            body,
        ]
        .concat()
    };
    let refusal = |kind, quoted: Vec<u8>| [vec![kind, 3, 0, 0, 0, 0, 0, 0], quoted].concat();
    vec![
        v4(TCP, &[1; 20]),
        v6(UDP, &[1; 9]),
        v4(ICMP, &refusal(3, v4(UDP, &[1; 8]))),
        v6(ICMP_V6, &refusal(1, v6(UDP, &[1; 8]))),
    ]
}
