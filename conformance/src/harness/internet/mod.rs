//! A small world beyond the host: a network namespace with DNS, HTTP and TLS servers, and a record
//! of every packet that arrives there. The case's own namespace is the host, and routes.

mod dns;
mod echo;
mod journal;
mod web;

use std::collections::BTreeSet;
use std::net::{IpAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::{fs, thread};

use rustix::net::{AddressFamily, RecvFlags, SocketType, eth};

pub use dns::serve as serve_dns;
pub use journal::Journal;
pub use web::pem;

use super::{Case, Network, ip};
use dns::{SERVER, SERVER_V6};

/// The same servers at other addresses.
const OTHERS: [&str; 5] = [
    "192.0.2.11",
    "192.0.2.53",
    "192.0.2.54",
    "10.9.0.10",
    "2001:db8::11",
];

pub struct Internet {
    /// `RESOLVER NAME`
    pub queries: Journal,
    /// Each with its head and its body.
    pub requests: Journal,
    /// A file with the authority that signed the server's certificate.
    pub roots: String,
    packets: Journal,
    network: Network,
}

impl Internet {
    /// The host's resolver becomes 192.0.2.53. 192.0.2.54 is another.
    pub fn new(case: &Case) -> Self {
        for switch in ["ipv4/ip_forward", "ipv6/conf/all/forwarding"] {
            fs::write(format!("/proc/sys/net/{switch}"), "1")
                .expect("route in the case's namespace");
        }
        fs::write("/proc/sys/net/ipv6/conf/default/accept_dad", "0").unwrap();
        let network = Network::new();
        ip(&format!(
            "link set lo up
            link add uplink type veth peer name eth0 netns {}
            address add 192.0.2.1/24 dev uplink
            address add 10.9.0.1/24 dev uplink
            address add 2001:db8::1/64 dev uplink nodad
            link set uplink up",
            network.path()
        ));
        for address in OTHERS.iter().chain(&[SERVER, SERVER_V6]) {
            let rest = if address.contains(':') {
                "/64 nodad"
            } else {
                "/24"
            };
            network.ip(&format!("address add {address}{rest} dev eth0"));
        }
        network.ip(
            "link set eth0 up\nroute add default via 192.0.2.1\nroute add default via 2001:db8::1",
        );
        let settings = case.file("resolv.conf", "nameserver 192.0.2.53\n");
        case.mount(&["--bind", &settings, "/etc/resolv.conf"]);

        let [queries, requests, packets] = [(); 3].map(|()| Journal::default());
        let authority = network.enter(|| {
            watch(packets.clone());
            echo_datagrams();
            dns::serve("192.0.2.53:53", &queries);
            dns::serve("192.0.2.54:53", &queries);
            web::serve(&requests)
        });
        Self {
            queries,
            requests,
            roots: case.file("roots.pem", &authority),
            packets,
            network,
        }
    }

    pub fn enter<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.network.enter(work)
    }

    /// A namespace for a container, with 10.N.0.2 and fd00:N::2 and a way here.
    pub fn attach(&self, n: u8) -> Network {
        let network = Network::new();
        self.connect(&network, n);
        network
    }

    pub fn connect(&self, network: &Network, n: u8) {
        network.plug(n);
        network.ip(&format!(
            "route add default via 10.{n}.0.1\nroute add default via fd00:{n}::1"
        ));
    }

    /// `PROTOCOL ADDRESS PORT` for all that has arrived from containers.
    pub fn reached(&self) -> BTreeSet<String> {
        self.packets.entries().into_iter().collect()
    }
}

fn echo_datagrams() {
    for address in [SERVER, SERVER_V6] {
        let socket = UdpSocket::bind((address, 7)).unwrap();
        thread::spawn(move || {
            let mut datagram = [0; 512];
            while let Ok((length, client)) = socket.recv_from(&mut datagram) {
                let _ = socket.send_to(&datagram[..length], client);
            }
        });
    }
}

fn watch(packets: Journal) {
    let socket = rustix::net::socket(AddressFamily::PACKET, SocketType::DGRAM, Some(eth::ALL));
    let socket: OwnedFd = socket.expect("open a packet socket");
    thread::spawn(move || {
        let mut packet = [0; 64];
        loop {
            if rustix::net::recv(&socket, &mut packet, RecvFlags::empty()).is_ok()
                && let Some(arrival) = describe(&packet)
            {
                packets.note(arrival);
            }
        }
    });
}

/// Only for packets from a container's address.
fn describe(packet: &[u8; 64]) -> Option<String> {
    let (protocol, to, rest) = match (packet[0], &packet[8..16]) {
        (0x45..=0x4f, [.., 10, 0..=8, _, _]) => {
            let to = IpAddr::from(*packet[16..].first_chunk::<4>()?);
            (packet[9], to, usize::from(packet[0] & 0xf) * 4)
        }
        (0x60..=0x6f, [0xfd, ..]) => (
            packet[6],
            IpAddr::from(*packet[24..].first_chunk::<16>()?),
            40,
        ),
        _ => return None,
    };
    let port = u16::from_be_bytes([packet[rest + 2], packet[rest + 3]]);
    Some(match protocol {
        6 => format!("tcp {to} {port}"),
        17 => format!("udp {to} {port}"),
        1 | 58 => format!("icmp {to}"),
        other => format!("{other} {to}"),
    })
}
