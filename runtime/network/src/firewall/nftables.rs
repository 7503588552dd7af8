//! The few messages of nf_tables that the denial is made of. The numbers are those of
//! linux/netfilter/nf_tables.h.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;

use netlink_packet_core::{
    NLM_F_APPEND, NLM_F_CREATE, NLM_F_EXCL, NLM_F_REQUEST, NLMSG_ERROR, NetlinkBuffer,
};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netlink, recv, send, sockopt};

pub const TABLE: &str = "runtier";
const SUBSYSTEM: u16 = 10;
const BOTH_FAMILIES: u8 = 1;
const NESTED: u16 = 1 << 15;

const VERDICT_REGISTER: u32 = 0;
const REGISTER: u32 = 1;
const SECOND_REGISTER: u32 = 2;

pub fn open_socket() -> io::Result<OwnedFd> {
    let protocol = Some(netlink::NETFILTER);
    crate::socket(AddressFamily::NETLINK, SocketType::RAW, protocol)
}

#[derive(Default)]
pub struct Attributes(Vec<u8>);

impl Attributes {
    pub fn bytes(mut self, kind: u16, value: &[u8]) -> Self {
        let length = u16::try_from(4 + value.len()).expect("attributes are short");
        self.0.extend(length.to_ne_bytes());
        self.0.extend(kind.to_ne_bytes());
        self.0.extend(value);
        self.0.resize(self.0.len().next_multiple_of(4), 0);
        self
    }

    fn number(self, kind: u16, value: u32) -> Self {
        self.bytes(kind, &value.to_be_bytes())
    }

    fn text(self, kind: u16, value: &str) -> Self {
        self.bytes(kind, &[value.as_bytes(), &[0]].concat())
    }

    fn nested(self, kind: u16, inner: Self) -> Self {
        self.bytes(kind | NESTED, &inner.0)
    }

    /// A whole request to netfilter.
    pub fn message(self, kind: u16, flags: u16, family: u8, resource: u16) -> Vec<u8> {
        let mut bytes = [&[0; 16][..], &[family, 0], &resource.to_be_bytes(), &self.0].concat();
        let length = bytes.len().try_into().expect("messages are short");
        let mut header = NetlinkBuffer::new(&mut bytes);
        header.set_length(length);
        header.set_message_type(kind);
        header.set_flags(flags | NLM_F_REQUEST);
        bytes
    }
}

fn with() -> Attributes {
    Attributes::default()
}

/// The kernel has carried requests out when `send` returns, and answers only those that failed.
pub fn request(socket: &OwnedFd, messages: &[u8]) -> io::Result<()> {
    sockopt::set_socket_send_buffer_size_force(socket, messages.len() + (64 << 10))?;
    retry_on_intr(|| send(socket, messages, SendFlags::empty()))?;
    let (mut outcome, mut reply) = (Ok(()), [0; 20]);
    loop {
        let failure = match recv(socket, &mut reply, RecvFlags::DONTWAIT) {
            Err(Errno::AGAIN) => return outcome,
            Err(Errno::NOBUFS) => Errno::NOBUFS.into(),
            Err(error) => return Err(error.into()),
            Ok(_) if NetlinkBuffer::new(&reply).message_type() != NLMSG_ERROR => continue,
            Ok(_) => {
                let code = reply.last_chunk().expect("it is longer");
                io::Error::from_raw_os_error(-i32::from_ne_bytes(*code))
            }
        };
        outcome = outcome.and(Err(failure));
    }
}

pub struct Hook {
    kind: &'static str,
    number: u32,
    priority: i32,
}

impl Hook {
    /// Before the -100 of Docker's and a service mesh's redirections: the first one counts.
    pub const OUTPUT_NAT: Self = Self::at("nat", 3, -190);
    pub const ARRIVAL_NAT: Self = Self::at("nat", 0, -190);
    /// After whatever else changes the packet.
    pub const OUTPUT_FILTER: Self = Self::at("filter", 3, 1000);
    pub const INPUT_FILTER: Self = Self::at("filter", 1, 1000);
    pub const FORWARD_FILTER: Self = Self::at("filter", 2, 1000);
    pub const DEPARTURE_FILTER: Self = Self::at("filter", 4, 1000);
    pub const ARRIVAL_FILTER: Self = Self::at("filter", 0, 1000);

    const fn at(kind: &'static str, number: u32, priority: i32) -> Self {
        Self {
            kind,
            number,
            priority,
        }
    }
}

/// Changes that take effect together, or not at all.
pub struct Batch(Vec<u8>);

impl Batch {
    pub fn new() -> Self {
        Self(with().message(0x10, 0, 0, SUBSYSTEM))
    }

    pub fn commit(mut self, socket: &OwnedFd) -> io::Result<()> {
        self.0.extend(with().message(0x11, 0, 0, SUBSYSTEM));
        request(socket, &self.0)
    }

    fn push(&mut self, kind: u16, flags: u16, attributes: Attributes) {
        let attributes = attributes.text(1, TABLE);
        (self.0).extend(attributes.message(SUBSYSTEM << 8 | kind, flags, BOTH_FAMILIES, 0));
    }

    pub fn add_table(&mut self) {
        self.push(0, NLM_F_CREATE | NLM_F_EXCL, with());
    }

    pub fn remove_table(&mut self) {
        self.push(2, 0, with());
    }

    pub fn add_chain(&mut self, name: &str, hook: Option<Hook>) {
        let mut chain = with().text(3, name);
        if let Some(hook) = hook {
            let place = (with().number(1, hook.number)).number(2, hook.priority.cast_unsigned());
            chain = chain.nested(4, place).text(7, hook.kind);
        }
        self.push(3, NLM_F_CREATE, chain);
    }

    pub fn add_hook(&mut self, name: &str, hook: Hook, rules: impl IntoIterator<Item = Rule>) {
        self.add_chain(name, Some(hook));
        rules.into_iter().for_each(|rule| self.add_rule(name, rule));
    }

    pub fn remove_chain(&mut self, name: &str) {
        self.push(5, 0, with().text(3, name));
    }

    pub fn add_rule(&mut self, chain: &str, rule: Rule) {
        let attributes = with().text(2, chain).nested(4, rule.0);
        self.push(6, NLM_F_CREATE | NLM_F_APPEND, attributes);
    }

    pub fn flush(&mut self, chain: &str) {
        self.push(8, 0, with().text(2, chain));
    }
}

pub enum End {
    Source = 1,
    Destination = 2,
}

enum Header {
    Network = 1,
    Transport = 2,
}

enum Test {
    Equal = 0,
    Unequal = 1,
    AtMost = 3,
    AtLeast = 5,
}

/// Conditions, and then what to do.
pub struct Rule(Attributes);

impl Rule {
    pub fn any() -> Self {
        Self(with())
    }

    pub fn marked(self, mark: u32) -> Self {
        self.load("meta", 3).test(Test::Equal, &mark.to_ne_bytes())
    }

    pub fn arriving_on(self, link: &str) -> Self {
        let name = [link.as_bytes(), &[0]].concat();
        self.load("meta", 6).test(Test::Equal, &name)
    }

    pub fn leaving_by_other_than(self, link: &str) -> Self {
        let name = [link.as_bytes(), &[0]].concat();
        self.load("meta", 7).test(Test::Unequal, &name)
    }

    pub fn family_of(self, address: IpAddr) -> Self {
        self.load("meta", 15).test(Test::Equal, &[family(address)])
    }

    pub fn protocol(self, protocol: i32) -> Self {
        (self.load("meta", 16)).test(Test::Equal, &protocol.to_le_bytes()[..1])
    }

    pub fn to(self, addresses: RangeInclusive<IpAddr>) -> Self {
        let (first, last) = addresses.into_inner();
        let offset = if first.is_ipv4() { 16 } else { 24 };
        (self.family_of(first)).field(Header::Network, offset, &octets(first), &octets(last))
    }

    pub fn ports(self, ports: RangeInclusive<u16>) -> Self {
        let (first, last) = (ports.start().to_be_bytes(), ports.end().to_be_bytes());
        self.field(Header::Transport, 2, &first, &last)
    }

    pub fn icmpv6(self, types: RangeInclusive<u8>) -> Self {
        let (first, last) = ([*types.start()], [*types.end()]);
        (self.protocol(libc::IPPROTO_ICMPV6)).field(Header::Transport, 0, &first, &last)
    }

    /// Whether that address is one of the namespace's own.
    pub fn local(self, end: End, is: bool) -> Self {
        let lookup = (with().number(1, REGISTER).number(2, 3)).number(3, end as u32);
        let test = if is { Test::Equal } else { Test::Unequal };
        (self.then("fib", lookup)).test(test, &u32::from(libc::RTN_LOCAL).to_ne_bytes())
    }

    pub fn replying(self) -> Self {
        self.load("ct", 1).test(Test::Equal, &[1])
    }

    pub fn redirected(self) -> Self {
        const DESTINATION_NAT: u32 = 1 << 5;
        let mask = (with().number(1, REGISTER).number(2, REGISTER).number(3, 4))
            .nested(4, with().bytes(1, &DESTINATION_NAT.to_ne_bytes()))
            .nested(5, with().bytes(1, &[0; 4]));
        (self.load("ct", 2).then("bitwise", mask)).test(Test::Unequal, &[0; 4])
    }

    pub fn discard(self) -> Self {
        self.verdict(with().number(1, 0))
    }

    pub fn accept(self) -> Self {
        self.verdict(with().number(1, 1))
    }

    pub fn call(self, chain: &str) -> Self {
        self.verdict(with().number(1, (-3_i32).cast_unsigned()).text(2, chain))
    }

    pub fn go_to(self, chain: &str) -> Self {
        self.verdict(with().number(1, (-4_i32).cast_unsigned()).text(2, chain))
    }

    pub fn send_to(self, endpoint: SocketAddr) -> Self {
        let nat = (with().number(1, 1).number(2, family(endpoint.ip()).into()))
            .number(3, REGISTER)
            .number(5, SECOND_REGISTER);
        self.set(REGISTER, with().bytes(1, &octets(endpoint.ip())))
            .set(
                SECOND_REGISTER,
                with().bytes(1, &endpoint.port().to_be_bytes()),
            )
            .then("nat", nat)
    }

    pub fn log(self, group: u16) -> Self {
        self.then("log", with().bytes(1, &group.to_be_bytes()))
    }

    pub fn reset(self) -> Self {
        self.then("reject", with().number(1, 1))
    }

    /// Answers that it is administratively prohibited.
    pub fn prohibit(self) -> Self {
        self.then("reject", with().number(1, 2).bytes(2, &[3]))
    }

    fn then(self, name: &str, data: Attributes) -> Self {
        Self(self.0.nested(1, with().text(1, name).nested(2, data)))
    }

    fn load(self, source: &str, key: u32) -> Self {
        self.then(source, with().number(1, REGISTER).number(2, key))
    }

    fn field(self, header: Header, offset: u32, least: &[u8], most: &[u8]) -> Self {
        let length = least.len().try_into().expect("fields are short");
        let place = (with().number(1, REGISTER).number(2, header as u32))
            .number(3, offset)
            .number(4, length);
        let loaded = self.then("payload", place);
        if least == most {
            loaded.test(Test::Equal, least)
        } else {
            loaded.test(Test::AtLeast, least).test(Test::AtMost, most)
        }
    }

    fn test(self, test: Test, value: &[u8]) -> Self {
        let comparison = with().number(1, REGISTER).number(2, test as u32);
        self.then("cmp", comparison.nested(3, with().bytes(1, value)))
    }

    fn set(self, register: u32, data: Attributes) -> Self {
        self.then("immediate", with().number(1, register).nested(2, data))
    }

    fn verdict(self, verdict: Attributes) -> Self {
        self.set(VERDICT_REGISTER, with().nested(2, verdict))
    }
}

fn family(address: IpAddr) -> u8 {
    if address.is_ipv4() { 2 } else { 10 }
}

fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}
