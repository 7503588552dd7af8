//! What changes for a guest under a policy.
//!
//! Its frames go to the host's stack, where the [firewall](crate::firewall) treats them like any
//! container's. Only replies to a peer that has spoken first leave by a link, and only to the MAC
//! address that the peer's frame came from. So nothing needs ARP, which could carry data too.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use runtier_container::bpf::Operand::{From, Value};
use runtier_container::bpf::Operation::{Add, And};
use runtier_container::bpf::Test::{AnyBitOf, Equal, Unequal};
use runtier_container::bpf::{
    FRAME, InterfaceMap, Label, Program, RecentMap, Register, UPDATE, Width,
};

use super::TAP;
use super::fragments::{
    POP_VLAN, PUSH_VLAN, STORE_BYTES, begin, call_on_packet, end, look_up, redirect,
};
use super::outbound::{DROP, VLAN_TAG};
use super::sort::{ETHER_TYPE_AT, Exits, IP_AT, PACKET, copy_to_stack, sort, wire};

// A flow, on the stack below all that the other programs use. With only its first two fields and
// `IS_WAY_BACK`, it stands for the way back to one of the guest's addresses.
const KEY: i16 = -120;
const OWN_ADDRESS: i16 = KEY;
const VERSION: i16 = KEY + 16;
const PEER_ADDRESS: i16 = KEY + 24;
const OWN_PORT: i16 = KEY + 40;
const PEER_PORT: i16 = KEY + 42;
const PROTOCOL: i16 = KEY + 44;
/// No frame sets it. Otherwise the guest, which writes the ways back, could pass one off as a caller.
const IS_WAY_BACK: i16 = KEY + 45;
const KEY_BYTES: i16 = 48;

// The way there: the start of an Ethernet header, and a VLAN.
const WAY: i16 = KEY - 16;
const WAY_VLAN: i16 = 12;
const FIELD: i16 = WAY - 8;

const TRANSPORT_AT: Register = 7;
const VLAN: Register = 8;
const FOUND: Register = 9;

const CHANGE_TYPE: i32 = 32;
const DELIVER: i32 = 0;

/// Who has spoken to the guest, and how to reach the guest.
pub struct Flows(RecentMap);

impl Flows {
    pub fn new() -> io::Result<Self> {
        RecentMap::new(KEY_BYTES.unsigned_abs().into(), 16, 8192).map(Self)
    }

    /// The program for what the guest sends.
    pub fn outbound(&self, map: &InterfaceMap) -> io::Result<OwnedFd> {
        let mut program = begin();
        let [unasked, stray] = program.labels();
        program.load(VLAN, Width::Word, PACKET, VLAN_TAG);
        program.apply(VLAN, And, Value(0xfff));
        call_on_packet(&mut program, POP_VLAN, &[]);
        program.jump_if(0, Unequal, Value(0), stray);
        read_flow(&mut program, true, stray);
        self.take_way(&mut program, unasked);
        program.load(0, Width::Word, FOUND, WAY_VLAN);
        look_up(&mut program, map, stray);
        program.load(1, Width::Word, 0, 0);
        redirect(&mut program);

        program.place(unasked);
        make_way_back_key(&mut program);
        self.note_way_back(&mut program, stray);
        call_on_packet(
            &mut program,
            CHANGE_TYPE,
            &[Value(libc::PACKET_HOST.into())],
        );
        program.exit_with(DELIVER);
        end(program, stray, DROP)
    }

    /// Notes a frame for the guest as one that it may answer. Packets that come late for the
    /// gateway's closed sockets must not count, or they would open a way around it.
    pub(super) fn note_caller(&self, program: &mut Program, vlan: u16) {
        const SYN: i32 = 0x02;
        const ACK: i32 = 0x10;
        let [not_tcp, note, done] = program.labels();
        read_flow(program, false, done);
        program.load(0, Width::Byte, FRAME, PROTOCOL);
        program.jump_if(0, Unequal, Value(libc::IPPROTO_TCP), not_tcp);
        read_transport(program, 13, FIELD, 1, done);
        program.load(0, Width::Byte, FRAME, FIELD);
        program.apply(0, And, Value(SYN | ACK));
        program.jump_if(0, Equal, Value(SYN), note);
        program.jump(done);
        program.place(not_tcp);
        program.load(0, Width::Half, FRAME, PEER_PORT);
        program.jump_if(0, Equal, Value(wire(53)), done);
        program.place(note);
        program.set(VLAN, Value(vlan.into()));
        self.note_way_back(program, done);
        program.place(done);
    }

    /// On the host's `lo`, takes the answers of the gateway and the firewall to the guest.
    pub(super) fn return_to_guest(&self, program: &mut Program, map: &InterfaceMap, here: Label) {
        let [guest] = program.labels();
        let exits = Exits {
            claimed: here,
            unclaimed: guest,
            echo_request: here,
            unreachable: guest,
            common: here,
            other: here,
        };
        sort(program, &exits, false);
        program.place(guest);
        read_flow(program, false, here);
        make_way_back_key(program);
        self.take_way(program, here);
        program.load(3, Width::Word, FOUND, WAY_VLAN);
        call_on_packet(program, PUSH_VLAN, &[Value(wire(0x8100)), From(3)]);
        program.set(0, Value(TAP.cast_signed()));
        look_up(program, map, here);
        program.load(1, Width::Word, 0, 0);
        redirect(program);
    }

    /// Gives the frame the MAC addresses that were noted for the key, and points `FOUND` at the note.
    fn take_way(&self, program: &mut Program, unknown: Label) {
        program.look_up(self.0.as_fd(), KEY, unknown);
        program.set(FOUND, From(0));
        let header = [Value(0), From(FOUND), Value(ETHER_TYPE_AT), Value(0)];
        call_on_packet(program, STORE_BYTES, &header);
        program.jump_if(0, Unequal, Value(0), unknown);
    }

    fn note_way_back(&self, program: &mut Program, too_short: Label) {
        read(program, 6, WAY, 6, too_short);
        read(program, 0, WAY + 6, 6, too_short);
        program.store(Width::Word, WAY + WAY_VLAN, VLAN);
        program.set_map(1, self.0.as_fd());
        program.point_to_stack(2, KEY);
        program.point_to_stack(3, WAY);
        program.set(4, Value(0));
        program.call(UPDATE);
    }
}

/// Fills in the key. IP options could route a packet past its destination, so they make it `other`,
/// as does being a later fragment. Anything but TCP and UDP counts as one flow for each protocol.
fn read_flow(program: &mut Program, from_guest: bool, other: Label) {
    let order = |own, peer| if from_guest { [own, peer] } else { [peer, own] };
    let [source, destination] = order(OWN_ADDRESS, PEER_ADDRESS);
    let [v6, transport, ports, done] = program.labels();
    clear(program, KEY);
    read(program, ETHER_TYPE_AT, VERSION, 2, other);
    program.load(0, Width::Half, FRAME, VERSION);
    program.jump_if(0, Equal, Value(wire(0x86dd)), v6);
    program.jump_if(0, Unequal, Value(wire(0x0800)), other);
    read(program, IP_AT, FIELD, 8, other);
    program.load(0, Width::Byte, FRAME, FIELD);
    program.jump_if(0, Unequal, Value(0x45), other);
    program.load(0, Width::Half, FRAME, FIELD + 6);
    program.jump_if(0, AnyBitOf, Value(wire(0x1fff)), other);
    read(program, IP_AT + 9, PROTOCOL, 1, other);
    read(program, IP_AT + 12, source, 4, other);
    read(program, IP_AT + 16, destination, 4, other);
    program.set(TRANSPORT_AT, Value(IP_AT + 20));
    program.jump(transport);

    program.place(v6);
    read(program, IP_AT + 6, PROTOCOL, 1, other);
    read(program, IP_AT + 8, source, 16, other);
    read(program, IP_AT + 24, destination, 16, other);
    program.set(TRANSPORT_AT, Value(IP_AT + 40));

    program.place(transport);
    program.load(0, Width::Byte, FRAME, PROTOCOL);
    program.jump_if(0, Equal, Value(libc::IPPROTO_TCP), ports);
    program.jump_if(0, Unequal, Value(libc::IPPROTO_UDP), done);
    program.place(ports);
    for (offset, port) in [0, 2].into_iter().zip(order(OWN_PORT, PEER_PORT)) {
        read_transport(program, offset, port, 2, other);
    }
    program.place(done);
}

fn make_way_back_key(program: &mut Program) {
    clear(program, PEER_ADDRESS);
    program.set(0, Value(1));
    program.store(Width::Byte, IS_WAY_BACK, 0);
}

/// To the end of the key.
fn clear(program: &mut Program, from: i16) {
    program.set(0, Value(0));
    for at in (from..KEY + KEY_BYTES).step_by(8) {
        program.store(Width::Double, at, 0);
    }
}

fn read(program: &mut Program, at: i32, to: i16, length: i32, too_short: Label) {
    program.set(2, Value(at));
    copy_to_stack(program, to, length, too_short);
}

fn read_transport(program: &mut Program, offset: i32, to: i16, length: i32, too_short: Label) {
    program.set(2, From(TRANSPORT_AT));
    program.apply(2, Add, Value(offset));
    copy_to_stack(program, to, length, too_short);
}
