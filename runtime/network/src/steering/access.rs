//! The programs between the tap and its [access port](crate::access_port).
//!
//! gVisor always asks for a neighbour's MAC address, and under a policy no such question may leave.
//! So each gets the same answer here, and the tap's program puts in the real one.

use std::io;
use std::os::fd::OwnedFd;

use runtier_container::bpf::Operand::{From, Value};
use runtier_container::bpf::Operation::And;
use runtier_container::bpf::Test::{Equal, Unequal};
use runtier_container::bpf::{Label, Program, Width};

use super::fragments::{
    GO_ON, POP_VLAN, PUSH_VLAN, REDIRECT, STORE_BYTES, begin, call_on_packet, end, redirect,
};
use super::outbound::{DROP, VLAN_TAG, read_number};
use super::sort::{ETHER_TYPE_AT, IP_AT, PACKET, copy_to_stack, wire};

const ADD_TO_CHECKSUM: i32 = 11;
const SUM: i32 = 28;
const INTERFACE: i16 = 40;
const AS_IF_RECEIVED: i32 = 1;

const NEIGHBOUR: [u8; 6] = [0x02, 0x72, 0x74, 0, 0, 1];
const ICMP_V6: u8 = 58;
const ICMP_AT: i16 = 54;
/// Of an advertisement with one option.
const ICMP_LENGTH: u8 = 32;
/// Where an answer is put together on the stack.
const ANSWER: i16 = -112;

/// For what the guest sends.
pub fn tag(tap: u32, vlan: u16) -> io::Result<OwnedFd> {
    let mut program = begin();
    let [arp, onward, back, stray] = program.labels();
    read_number(&mut program, ETHER_TYPE_AT, 2, stray);
    program.jump_if(0, Equal, Value(wire(0x0806)), arp);
    program.jump_if(0, Unequal, Value(wire(0x86dd)), onward);
    for (at, byte) in [(IP_AT + 6, ICMP_V6), (ICMP_AT.into(), 135)] {
        read_number(&mut program, at, 1, stray);
        program.jump_if(0, Unequal, Value(byte.into()), onward);
    }
    advertise(&mut program, stray);
    program.jump(back);

    program.place(arp);
    read_number(&mut program, IP_AT + 6, 2, stray);
    program.jump_if(0, Unequal, Value(wire(1)), stray);
    let start = [0x08, 0x06, 0, 1, 0x08, 0x00, 6, 4, 0, 2];
    let reply = [&[0; 6][..], &NEIGHBOUR, &start, &NEIGHBOUR, &[0; 14]].concat();
    // The sender's address becomes the target's, and the other way round.
    rewrite(&mut program, &reply, &[(38, 28, 4), (22, 32, 10)], stray);
    program.place(back);
    program.load(1, Width::Word, PACKET, INTERFACE);
    redirect(&mut program);

    program.place(onward);
    call_on_packet(
        &mut program,
        PUSH_VLAN,
        &[wire(0x8100), vlan.into()].map(Value),
    );
    program.jump_if(0, Unequal, Value(0), stray);
    program.set(1, Value(tap.cast_signed()));
    program.set(2, Value(AS_IF_RECEIVED));
    program.call(REDIRECT);
    program.exit();
    end(program, stray, DROP)
}

/// For what is sent out of the tap.
pub fn untag(port: u32, vlan: u16) -> io::Result<OwnedFd> {
    let mut program = begin();
    let [other] = program.labels();
    program.load(0, Width::Word, PACKET, VLAN_TAG);
    program.apply(0, And, Value(0xfff));
    program.jump_if(0, Unequal, Value(vlan.into()), other);
    call_on_packet(&mut program, POP_VLAN, &[]);
    program.set(1, Value(port.cast_signed()));
    redirect(&mut program);
    end(program, other, GO_ON)
}

/// Turns a neighbour solicitation into its answer.
fn advertise(program: &mut Program, too_short: Label) {
    let ip = [0x86, 0xdd, 0x60, 0, 0, 0, 0, ICMP_LENGTH, ICMP_V6, 255];
    // From a router, solicited, and overriding what is known.
    let icmp = [136, 0, 0, 0, 0xe0, 0, 0, 0];
    let parts: [&[u8]; 8] = [
        &[0; 6],
        &NEIGHBOUR,
        &ip,
        &[0; 32],
        &icmp,
        &[0; 16],
        &[2, 1],
        &NEIGHBOUR,
    ];
    // The target is the source, and the source the destination.
    let copies = [(62, 22, 16), (22, 38, 16), (62, 62, 16)];
    rewrite(program, &parts.concat(), &copies, too_short);

    // The two addresses come right before the message, so one sum covers all but two numbers.
    program.set(1, Value(0));
    program.set(2, Value(0));
    program.point_to_stack(3, ANSWER + ICMP_AT - 32);
    program.set(4, Value(32 + i32::from(ICMP_LENGTH)));
    program.set(5, Value(wire((ICMP_LENGTH + ICMP_V6).into())));
    program.call(SUM);
    program.set(7, From(0));
    let arguments = [Value(i32::from(ICMP_AT) + 2), Value(0), From(7), Value(0)];
    call_on_packet(program, ADD_TO_CHECKSUM, &arguments);
}

/// Replaces the frame with one to its sender. Each of `copies` is the place of a field in the old
/// frame, its place in `template`, and its length.
fn rewrite(program: &mut Program, template: &[u8], copies: &[(i32, i16, i32)], too_short: Label) {
    for (at, bytes) in (ANSWER..).step_by(8).zip(template.chunks(8)) {
        let mut word = [0; 8];
        word[..bytes.len()].copy_from_slice(bytes);
        program.set_wide(0, u64::from_ne_bytes(word));
        program.store(Width::Double, at, 0);
    }
    for &(from, to, length) in [(6, 0, 6)].iter().chain(copies) {
        program.set(2, Value(from));
        copy_to_stack(program, ANSWER + to, length, too_short);
    }
    let length = template.len().try_into().expect("it is short");
    program.point_to_stack(3, ANSWER);
    call_on_packet(
        program,
        STORE_BYTES,
        &[Value(0), From(3), Value(length), Value(0)],
    );
    program.jump_if(0, Unequal, Value(0), too_short);
}
