//! The denial that a policy puts in a network namespace.
//!
//! It is a table of nftables, so it covers interfaces that come later and outlives the gateway.
//! DNS, and TCP to a destination that has been opened, are sent to the gateway's [`Endpoints`].
//! Whatever else would leave is refused, unless it is a reply or the gateway's own.

mod endpoints;
mod foreign;
mod nftables;
mod refusals;

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::Errno;

pub use endpoints::{Endpoints, Listeners};
pub(crate) use foreign::ForeignRules;
pub(crate) use nftables::open_socket;
pub use refusals::{Refusal, Refusals};

use crate::tap;
use nftables::{Batch, End, Hook, Rule};

/// On the gateway's sockets. Setting it takes `CAP_NET_ADMIN` or `CAP_NET_RAW`.
pub const GATEWAY_MARK: u32 = 0x0072_0000;
/// Docker's resolver. It listens on a random port, which a workload can find.
const EMBEDDED_DNS: IpAddr = IpAddr::V4(Ipv4Addr::new(127, 0, 0, 11));
const DNS_PORT: u16 = 53;
/// Listener reports, and neighbour discovery.
const IPV6_UPKEEP: [RangeInclusive<u8>; 3] = [131..=133, 135..=136, 143..=143];

const OPEN: &str = "open";
const STEER: &str = "steer";
const REFUSE: &str = "refuse";

/// Destinations for which the gateway has the last word.
pub struct Opening {
    pub addresses: RangeInclusive<IpAddr>,
    pub ports: RangeInclusive<u16>,
}

/// Acts on the namespace that it was opened in.
pub struct Firewall(OwnedFd);

impl Firewall {
    pub fn open() -> io::Result<Self> {
        nftables::open_socket().map(Self)
    }

    /// All or nothing, and `EEXIST` if the namespace has a denial already, unless this is the
    /// replacement of the one with the same `token`.
    pub fn install(
        &self,
        token: u64,
        is_replacement: bool,
        endpoints: &Endpoints,
        has_guest: bool,
        openings: impl Iterator<Item = Opening>,
    ) -> io::Result<()> {
        let mut batch = new_table(token, is_replacement);
        for chain in [OPEN, STEER, REFUSE] {
            batch.add_chain(chain, None);
        }
        add_openings(&mut batch, endpoints, openings);
        steer(&mut batch, endpoints);
        refuse(&mut batch);
        guard_processes(&mut batch, endpoints);
        // A routing header could have a packet to our own address passed on.
        batch.add_hook("forward", Hook::FORWARD_FILTER, [Rule::any().discard()]);
        if has_guest {
            guard_guest(&mut batch, endpoints);
        }
        batch.commit(&self.0)
    }

    /// A denial with no gateway, which lets nothing in or out. It may be there already.
    pub fn cut_off(&self, token: u64) -> io::Result<()> {
        let install = |is_replacement| {
            let mut batch = new_table(token, is_replacement);
            batch.add_chain(REFUSE, None);
            refuse(&mut batch);
            let embedded_dns = Rule::any().to(EMBEDDED_DNS..=EMBEDDED_DNS);
            let within = Rule::any().local(End::Destination, true).accept();
            let verdicts = [
                embedded_dns.go_to(REFUSE),
                within,
                Rule::any().go_to(REFUSE),
            ];
            batch.add_hook("output", Hook::OUTPUT_FILTER, verdicts);
            let verdicts = [
                Rule::any().arriving_on("lo").accept(),
                Rule::any().discard(),
            ];
            batch.add_hook("arrival", Hook::ARRIVAL_FILTER, verdicts);
            batch.add_hook("forward", Hook::FORWARD_FILTER, [Rule::any().discard()]);
            batch.commit(&self.0)
        };
        match install(false) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => install(true),
            other => other,
        }
    }

    pub fn add(
        &self,
        endpoints: &Endpoints,
        openings: impl Iterator<Item = Opening>,
    ) -> io::Result<()> {
        let mut batch = Batch::new();
        add_openings(&mut batch, endpoints, openings);
        batch.commit(&self.0)
    }

    pub fn replace(
        &self,
        endpoints: &Endpoints,
        openings: impl Iterator<Item = Opening>,
    ) -> io::Result<()> {
        let mut batch = Batch::new();
        batch.flush(OPEN);
        add_openings(&mut batch, endpoints, openings);
        batch.commit(&self.0)
    }

    /// Lifts the denial that was installed with `token`, and no other.
    pub fn remove(&self, token: u64) -> io::Result<()> {
        let mut batch = Batch::new();
        batch.remove_chain(&signature(token));
        batch.remove_table();
        match batch.commit(&self.0) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NOENT) => Ok(()),
            other => other,
        }
    }
}

impl From<OwnedFd> for Firewall {
    fn from(socket: OwnedFd) -> Self {
        Self(socket)
    }
}

impl AsFd for Firewall {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Whether a connection to an endpoint was meant for a resolver.
pub fn is_for_resolver(destination: SocketAddr) -> bool {
    destination.port() == DNS_PORT || destination.ip() == EMBEDDED_DNS
}

fn new_table(token: u64, is_replacement: bool) -> Batch {
    let mut batch = Batch::new();
    if is_replacement {
        batch.remove_chain(&signature(token));
        batch.remove_table();
    }
    batch.add_table();
    batch.add_chain(&signature(token), None);
    // Any user may bind a socket to a link, and what it sends to a loopback address then leaves by that.
    let astray = Rule::any()
        .leaving_by_other_than("lo")
        .local(End::Destination, true);
    batch.add_hook(
        "departure",
        Hook::DEPARTURE_FILTER,
        [Rule::any().marked(GATEWAY_MARK).accept(), astray.discard()],
    );
    batch
}

fn signature(token: u64) -> String {
    format!("owner-{token:x}")
}

fn add_openings(batch: &mut Batch, endpoints: &Endpoints, openings: impl Iterator<Item = Opening>) {
    for Opening { addresses, ports } in openings {
        let is_v4 = addresses.start().is_ipv4();
        if let Some(endpoint) = endpoints
            .tcp
            .iter()
            .find(|endpoint| endpoint.is_ipv4() == is_v4)
        {
            let rule = Rule::any().to(addresses).protocol(libc::IPPROTO_TCP);
            batch.add_rule(OPEN, rule.ports(ports).send_to(*endpoint));
        }
    }
}

fn steer(batch: &mut Batch, endpoints: &Endpoints) {
    for (protocol, endpoint) in endpoints.each() {
        let rule = Rule::any().family_of(endpoint.ip()).protocol(protocol);
        batch.add_rule(STEER, rule.ports(DNS_PORT..=DNS_PORT).send_to(endpoint));
    }
    batch.add_rule(STEER, Rule::any().go_to(OPEN));
}

fn refuse(batch: &mut Batch) {
    batch.add_rule(REFUSE, Rule::any().log(refusals::GROUP));
    batch.add_rule(REFUSE, Rule::any().protocol(libc::IPPROTO_TCP).reset());
    batch.add_rule(REFUSE, Rule::any().prohibit());
}

/// For what the namespace's own sockets send, and what a guest sends to a loopback address.
fn guard_processes(batch: &mut Batch, endpoints: &Endpoints) {
    let embedded_dns = || Rule::any().to(EMBEDDED_DNS..=EMBEDDED_DNS);
    let gateways = || Rule::any().marked(GATEWAY_MARK).accept();
    let within = || Rule::any().local(End::Destination, true).accept();

    let to_endpoints = (endpoints.each().filter(|(_, endpoint)| endpoint.is_ipv4()))
        .map(|(protocol, endpoint)| embedded_dns().protocol(protocol).send_to(endpoint));
    let redirections = [gateways()].into_iter().chain(to_endpoints);
    let redirections = redirections.chain([within(), Rule::any().go_to(STEER)]);
    batch.add_hook("redirect-output", Hook::OUTPUT_NAT, redirections);

    let verdicts = [
        gateways(),
        // A forged packet from the resolver would make the next one to it pass for a reply.
        embedded_dns().go_to(REFUSE),
        Rule::any().replying().accept(),
    ];
    let upkeep = IPV6_UPKEEP.map(|types| Rule::any().icmpv6(types).accept());
    let verdicts = verdicts.into_iter().chain(upkeep);
    // Any user may send IPv6 from a foreign address. The "reply" to that would leave.
    let forged = Rule::any().local(End::Source, false).go_to(REFUSE);
    let verdicts = verdicts.chain([forged, within(), Rule::any().go_to(REFUSE)]);
    batch.add_hook("output", Hook::OUTPUT_FILTER, verdicts);
}

/// For what a guest sends on its interfaces, less the replies that its tc program lets out.
fn guard_guest(batch: &mut Batch, endpoints: &Endpoints) {
    let guests = || Rule::any().arriving_on(tap::NAME);
    let upkeep = || IPV6_UPKEEP.map(|types| guests().icmpv6(types).discard());

    // Before routing, the kernel can reset TCP but cannot send ICMP to one of its own addresses. So
    // the rest of what is refused goes as far as the endpoint's address, and is answered there.
    let mut redirections = vec![
        guests().call(STEER),
        guests().protocol(libc::IPPROTO_TCP).accept(),
    ];
    redirections.extend(upkeep());
    redirections.push(guests().log(refusals::GROUP));
    let closed = endpoints
        .udp
        .iter()
        .map(|endpoint| SocketAddr::new(endpoint.ip(), 9));
    redirections.extend(closed.map(|closed| guests().family_of(closed.ip()).send_to(closed)));
    batch.add_hook("redirect-guest", Hook::ARRIVAL_NAT, redirections);

    // Our answer to a forged source would carry the guest's bytes there.
    let forged = guests().local(End::Source, false).discard();
    let verdicts = [forged, guests().redirected().accept()]
        .into_iter()
        .chain(upkeep());
    batch.add_hook(
        "guest",
        Hook::ARRIVAL_FILTER,
        verdicts.chain([guests().go_to(REFUSE)]),
    );

    let entering = (endpoints.each()).map(|(protocol, endpoint)| {
        let rule = guests().family_of(endpoint.ip()).protocol(protocol);
        rule.ports(endpoint.port()..=endpoint.port()).accept()
    });
    batch.add_hook(
        "guest-input",
        Hook::INPUT_FILTER,
        entering.chain([guests().prohibit()]),
    );
}

/// A number for the caller's network namespace. Unlike its inode, it is never used again. `None`
/// before Linux 5.14.
pub fn namespace_cookie() -> io::Result<Option<u64>> {
    const SO_NETNS_COOKIE: i32 = 71;
    let socket = crate::netlink::open_socket()?;
    let (fd, mut cookie, mut length) = (socket.as_raw_fd(), 0_u64, 8);
    let value = (&raw mut cookie).cast();
    // SAFETY: the kernel writes at most `length` bytes, which is the size of the cookie.
    if unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, SO_NETNS_COOKIE, value, &mut length) } == 0 {
        return Ok(Some(cookie));
    }
    match io::Error::last_os_error() {
        error if error.raw_os_error() == Some(libc::ENOPROTOOPT) => Ok(None),
        error => Err(error),
    }
}
