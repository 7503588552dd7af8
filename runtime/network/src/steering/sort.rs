//! The part of a program that finds out what a frame is, and whether a socket here wants it.

use runtier_container::bpf::Operand::{From, Value};
use runtier_container::bpf::Operation::{Add, And, ShiftLeft};
use runtier_container::bpf::Test::{AnyBitOf, Equal, Unequal};
use runtier_container::bpf::{FRAME, Label, Program, Register, Width};

/// Holds the packet's context throughout.
pub const PACKET: Register = 6;
const PROTOCOL: Register = 7;
/// The addresses and ports as the socket lookups take them, and their length.
const TUPLE: Register = 8;
const TUPLE_LENGTH: Register = 9;

// The IP header is copied to end where the ports begin, which lines them up with its addresses.
const PORTS: i16 = -8;
const V4: i16 = PORTS - 20;
const V6: i16 = PORTS - 40;
/// Keeps the frame's own EtherType.
pub const ETHER_TYPE: i16 = V6 - 8;

pub const ETHER_TYPE_AT: i32 = 12;
pub const IP_AT: i32 = 14;

const LOAD_BYTES: i32 = 26;
const LOOK_UP_UDP: i32 = 85;
const RELEASE_SOCKET: i32 = 86;
const LOOK_UP_TCP: i32 = 99;

/// Where the program goes on.
pub struct Exits {
    /// TCP or UDP with a socket here.
    pub claimed: Label,
    pub unclaimed: Label,
    pub echo_request: Label,
    pub unreachable: Label,
    /// ARP, the rest of ICMP, and fragments without ports: any socket might depend on them.
    pub common: Label,
    pub other: Label,
}

/// As a number in network order reads when it is loaded.
pub fn wire(number: u16) -> i32 {
    number.to_be().into()
}

/// With `only_loopback`, whatever is not between two loopback addresses counts as `other`.
pub fn sort(program: &mut Program, exits: &Exits, only_loopback: bool) {
    let [v6, transport] = program.labels();
    program.set(2, Value(ETHER_TYPE_AT));
    copy_to_stack(program, ETHER_TYPE, 2, exits.other);
    program.load(0, Width::Half, FRAME, ETHER_TYPE);
    program.jump_if(0, Equal, Value(wire(0x0806)), exits.common);
    program.jump_if(0, Equal, Value(wire(0x86dd)), v6);
    program.jump_if(0, Unequal, Value(wire(0x0800)), exits.other);
    read_ipv4(program, exits, only_loopback);
    sort_icmp(program, exits, [libc::IPPROTO_ICMP, 8, 3], transport);
    program.place(v6);
    read_ipv6(program, exits, only_loopback);
    sort_icmp(program, exits, [libc::IPPROTO_ICMPV6, 128, 1], transport);
    program.place(transport);
    look_up_socket(program, exits);
}

fn read_ipv4(program: &mut Program, exits: &Exits, only_loopback: bool) {
    program.set(2, Value(IP_AT));
    copy_to_stack(program, V4, 20, exits.other);
    for address in [V4 + 12, V4 + 16].into_iter().filter(|_| only_loopback) {
        program.load(0, Width::Byte, FRAME, address);
        program.jump_if(0, Unequal, Value(127), exits.other);
    }
    program.load(0, Width::Half, FRAME, V4 + 6);
    program.jump_if(0, AnyBitOf, Value(wire(0x1fff)), exits.common);
    program.load(PROTOCOL, Width::Byte, FRAME, V4 + 9);
    program.point_to_stack(TUPLE, V4 + 12);
    program.set(TUPLE_LENGTH, Value(12));
    program.load(2, Width::Byte, FRAME, V4);
    program.apply(2, And, Value(0xf));
    program.apply(2, ShiftLeft, Value(2));
    program.apply(2, Add, Value(IP_AT));
    copy_to_stack(program, PORTS, 4, exits.other);
}

fn read_ipv6(program: &mut Program, exits: &Exits, only_loopback: bool) {
    program.set(2, Value(IP_AT));
    copy_to_stack(program, V6, 40, exits.other);
    for address in [V6 + 8, V6 + 24].into_iter().filter(|_| only_loopback) {
        program.load(0, Width::Double, FRAME, address);
        program.jump_if(0, Unequal, Value(0), exits.other);
        program.load(0, Width::Double, FRAME, address + 8);
        program.set_wide(1, 1_u64.to_be());
        program.jump_if(0, Unequal, From(1), exits.other);
    }
    program.load(PROTOCOL, Width::Byte, FRAME, V6 + 6);
    program.point_to_stack(TUPLE, V6 + 8);
    program.set(TUPLE_LENGTH, Value(36));
    program.set(2, Value(IP_AT + 40));
    copy_to_stack(program, PORTS, 4, exits.other);
}

fn sort_icmp(program: &mut Program, exits: &Exits, numbers: [i32; 3], otherwise: Label) {
    let [protocol, echo_request, unreachable] = numbers.map(Value);
    program.jump_if(PROTOCOL, Unequal, protocol, otherwise);
    program.load(0, Width::Byte, FRAME, PORTS);
    program.jump_if(0, Equal, echo_request, exits.echo_request);
    program.jump_if(0, Equal, unreachable, exits.unreachable);
    program.jump(exits.common);
}

fn look_up_socket(program: &mut Program, exits: &Exits) {
    const THIS_NAMESPACE: i32 = -1;
    let [tcp, looked] = program.labels();
    program.set(1, From(PACKET));
    program.set(2, From(TUPLE));
    program.set(3, From(TUPLE_LENGTH));
    program.set(4, Value(THIS_NAMESPACE));
    program.set(5, Value(0));
    program.jump_if(PROTOCOL, Equal, Value(libc::IPPROTO_TCP), tcp);
    program.jump_if(PROTOCOL, Unequal, Value(libc::IPPROTO_UDP), exits.other);
    program.call(LOOK_UP_UDP);
    program.jump(looked);
    program.place(tcp);
    program.call(LOOK_UP_TCP);
    program.place(looked);
    program.jump_if(0, Equal, Value(0), exits.unclaimed);
    program.set(1, From(0));
    program.call(RELEASE_SOCKET);
    program.jump(exits.claimed);
}

/// From the offset in register 2.
pub fn copy_to_stack(program: &mut Program, to: i16, length: i32, too_short: Label) {
    program.set(1, From(PACKET));
    program.point_to_stack(3, to);
    program.set(4, Value(length));
    program.call(LOAD_BYTES);
    program.jump_if(0, Unequal, Value(0), too_short);
}
