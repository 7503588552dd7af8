//! Which addresses are somebody else's, and not the host's or its own networks'.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::name::Name;

/// Azure's platform services answer here, outside every reserved range.
const AZURE_WIRE_SERVER: Ipv4Addr = Ipv4Addr::new(168, 63, 129, 16);

pub fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => is_public_v4(address),
        IpAddr::V6(address) => is_public_v6(address),
    }
}

/// Whether a company's own network may have it. Loopback, link-local and the clouds' metadata
/// services are not among these.
pub(crate) fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => match address.octets() {
            [100, 100, 100, 200] => false,
            [100, 64..=127, ..] => true,
            _ => address.is_private(),
        },
        IpAddr::V6(address) => match address.segments() {
            [0xfd00, 0xec2, ..] | [0xfd20, 0xce, ..] => false,
            _ => address.is_unique_local(),
        },
    }
}

/// What a sandbox is given for a name that only the proxy can look up. It is in 198.18.0.0/15, which
/// is set aside for benchmarks, and follows from the name so that it outlasts a gateway.
pub fn stand_in(name: &Name) -> Ipv4Addr {
    let fnv = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    let hash = name.as_str().bytes().fold(0x811c_9dc5, fnv);
    (Ipv4Addr::new(198, 18, 0, 1).to_bits() + hash % 0x1_fffe).into()
}

fn is_public_v4(address: Ipv4Addr) -> bool {
    let is_reserved = matches!(
        address.octets(),
        [0 | 10 | 127 | 224.., ..]
            | [100, 64..=127, ..]
            | [169, 254, ..]
            | [172, 16..=31, ..]
            | [192, 0, 0, _]
            | [192, 168, ..]
            | [198, 18..=19, ..]
    );
    !is_reserved && address != AZURE_WIRE_SERVER
}

fn is_public_v6(address: Ipv6Addr) -> bool {
    let embedded = |high: u16, low: u16| (u32::from(high) << 16 | u32::from(low)).into();
    match address.segments() {
        // NAT64 and 6to4 lead to an IPv4 address.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => {
            is_public_v4(embedded(high, low))
        }
        // Teredo hides one.
        [0x2001, 0, ..] => false,
        [first, ..] => (0x2000..0x4000).contains(&first),
    }
}
