//! The program for what the guest sends. It leaves by the link that its VLAN names, and never
//! enters the host's stack.
//!
//! A guest's kernel can write any frame, which a hardened container cannot. So that it cannot pose
//! as a neighbour or a router, it may speak only from the namespace's own addresses.

use std::io;
use std::net::IpAddr;
use std::os::fd::OwnedFd;

use runtier_container::bpf::Operand::{From, Value};
use runtier_container::bpf::Operation::And;
use runtier_container::bpf::Test::{AnyBitOf, Equal, Unequal};
use runtier_container::bpf::{FRAME, InterfaceMap, Label, Program, Register, Width};

use super::TAP;
use super::fragments::{POP_VLAN, begin, call_on_packet, end, look_up, redirect};
use super::sort::{ETHER_TYPE_AT, IP_AT, PACKET, copy_to_stack, wire};

pub const DROP: i32 = 2;
pub const VLAN_TAG: i16 = 24;
/// Keeps the program short enough for its jumps.
const MAX_ADDRESSES: usize = 1024;

const REDIRECT_TO_NEIGHBOUR: i32 = 152;

const LINK: Register = 7;
const VLAN: Register = 8;
const CLAIMED: Register = 9;
/// Where a field of the frame is copied to be looked at, up to 16 bytes.
const FIELD: i16 = -16;

/// What the guest may put as the source of a frame.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// By VLAN.
    pub macs: Vec<(u16, Vec<u8>)>,
    pub addresses: Vec<IpAddr>,
}

/// The layer at which a guest's network stack ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Layer {
    Ethernet,
    /// It does not know its neighbours' real MAC addresses, so the host looks them up.
    Ip,
}

/// Without an identity, any source passes.
pub fn outbound(
    map: &InterfaceMap,
    layer: Layer,
    identity: Option<&Identity>,
) -> io::Result<OwnedFd> {
    let mut program = begin();
    let [stray] = program.labels();
    // As in every new sandbox, nothing could pass. The verifier need not find that out.
    if identity.is_some_and(|it| it.macs.is_empty()) {
        return end(program, stray, DROP);
    }
    program.load(VLAN, Width::Word, PACKET, VLAN_TAG);
    program.apply(VLAN, And, Value(0xfff));
    program.jump_if(VLAN, Equal, Value(TAP.cast_signed()), stray);
    program.set(0, From(VLAN));
    look_up(&mut program, map, stray);
    program.load(LINK, Width::Word, 0, 0);
    if let Some(identity) = identity {
        require_mac(&mut program, &identity.macs, stray);
        require_address(&mut program, &identity.addresses, stray);
    }
    call_on_packet(&mut program, POP_VLAN, &[]);
    program.jump_if(0, Unequal, Value(0), stray);
    if layer == Layer::Ip {
        let [to_group] = program.labels();
        read_number(&mut program, 0, 1, stray);
        program.jump_if(0, AnyBitOf, Value(1), to_group);
        program.set(1, From(LINK));
        (2..=4).for_each(|register| program.set(register, Value(0)));
        program.call(REDIRECT_TO_NEIGHBOUR);
        program.exit();
        program.place(to_group);
    }
    program.set(1, From(LINK));
    redirect(&mut program);
    end(program, stray, DROP)
}

fn require_mac(program: &mut Program, macs: &[(u16, Vec<u8>)], forged: Label) {
    let [genuine] = program.labels();
    read_number(program, 6, 6, forged);
    for (vlan, mac) in macs {
        let [next] = program.labels();
        program.jump_if(VLAN, Unequal, Value((*vlan).into()), next);
        jump_if_bytes(program, mac, genuine);
        program.place(next);
    }
    refuse_the_rest(program, forged);
    program.place(genuine);
}

fn require_address(program: &mut Program, addresses: &[IpAddr], forged: Label) {
    let [arp, ipv6, v4_read, v6_source, genuine] = program.labels();
    let addresses = &addresses[..addresses.len().min(MAX_ADDRESSES)];
    read_number(program, ETHER_TYPE_AT, 2, forged);
    program.jump_if(0, Equal, Value(wire(0x0806)), arp);
    program.jump_if(0, Equal, Value(wire(0x86dd)), ipv6);
    program.jump_if(0, Unequal, Value(wire(0x0800)), forged);
    read_number(program, IP_AT + 12, 4, forged);
    program.jump(v4_read);
    program.place(arp);
    read_number(program, IP_AT + 14, 4, forged);
    program.place(v4_read);
    for address in addresses {
        if let IpAddr::V4(address) = address {
            jump_if_bytes(program, &address.octets(), genuine);
        }
    }
    program.jump(forged);

    program.place(ipv6);
    screen_discovery(program, v6_source, forged);
    // An advertisement claims the address that it is about, and Linux sends it from that address.
    for half in [0, 8] {
        read_number(program, IP_AT + 48 + half, 8, forged);
        program.set(CLAIMED, From(0));
        read_number(program, IP_AT + 8 + half, 8, forged);
        program.jump_if(0, Unequal, From(CLAIMED), forged);
    }
    program.place(v6_source);
    program.set(2, Value(IP_AT + 8));
    copy_to_stack(program, FIELD, 16, forged);
    for address in addresses {
        if let IpAddr::V6(address) = address {
            let ([next], octets) = (program.labels(), address.octets());
            program.load(0, Width::Double, FRAME, FIELD);
            program.set_wide(1, number(&octets[..8]));
            program.jump_if(0, Unequal, From(1), next);
            program.load(0, Width::Double, FRAME, FIELD + 8);
            jump_if_bytes(program, &octets[8..], genuine);
            program.place(next);
        }
    }
    refuse_the_rest(program, forged);
    program.place(genuine);
}

/// Goes on only with a neighbour advertisement. Discovery counts only with a hop limit of 255, so
/// at that limit no extension header may hide what the packet is.
fn screen_discovery(program: &mut Program, ordinary: Label, forged: Label) {
    const ROUTER_ADVERTISEMENT: i32 = 134;
    const NEIGHBOUR_ADVERTISEMENT: i32 = 136;
    const REDIRECT: i32 = 137;
    read_number(program, IP_AT + 7, 1, forged);
    program.jump_if(0, Unequal, Value(255), ordinary);
    read_number(program, IP_AT + 6, 1, forged);
    program.jump_if(0, Equal, Value(libc::IPPROTO_TCP), ordinary);
    program.jump_if(0, Equal, Value(libc::IPPROTO_UDP), ordinary);
    program.jump_if(0, Unequal, Value(libc::IPPROTO_ICMPV6), forged);
    read_number(program, IP_AT + 40, 1, forged);
    program.jump_if(0, Equal, Value(ROUTER_ADVERTISEMENT), forged);
    program.jump_if(0, Equal, Value(REDIRECT), forged);
    program.jump_if(0, Unequal, Value(NEIGHBOUR_ADVERTISEMENT), ordinary);
}

/// No link has index 0. A plain jump would do, but with no address to accept, the verifier would
/// refuse the code after it as unreachable.
fn refuse_the_rest(program: &mut Program, forged: Label) {
    program.jump_if(LINK, Unequal, Value(0), forged);
}

/// Loads up to eight bytes of the frame into register 0, as [`number`] would.
pub fn read_number(program: &mut Program, at: i32, length: i32, too_short: Label) {
    program.set(0, Value(0));
    program.store(Width::Double, FIELD, 0);
    program.set(2, Value(at));
    copy_to_stack(program, FIELD, length, too_short);
    program.load(0, Width::Double, FRAME, FIELD);
}

fn jump_if_bytes(program: &mut Program, bytes: &[u8], to: Label) {
    program.set_wide(1, number(bytes));
    program.jump_if(0, Equal, From(1), to);
}

fn number(bytes: &[u8]) -> u64 {
    let each = bytes.iter().rev();
    each.fold(0, |number, byte| number << 8 | u64::from(*byte))
}
