//! The kernel's helpers, and the sequences of instructions that several programs have.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use runtier_container::bpf::Operand::{From, Value};
use runtier_container::bpf::{self, InterfaceMap, Kind, Label, Program, Width};

use super::sort::{ETHER_TYPE, PACKET};

/// No VLAN has this number.
pub const TAP: u32 = 0;

/// The verdict that leaves a packet to the next filter.
pub const GO_ON: i32 = -1;

// Fields of `struct __sk_buff`.
pub const PACKET_TYPE: i16 = 4;

pub const SCRATCH: i16 = ETHER_TYPE - 8;

pub const STORE_BYTES: i32 = 9;

pub const SEND_COPY: i32 = 13;

pub const PUSH_VLAN: i32 = 18;

pub const POP_VLAN: i32 = 19;

pub const REDIRECT: i32 = 23;

pub const SOCKET_COOKIE: i32 = 46;

pub fn begin() -> Program {
    let mut program = Program::default();
    program.set(PACKET, From(1));
    program
}

pub fn end(mut program: Program, last: Label, verdict: i32) -> io::Result<OwnedFd> {
    program.place(last);
    program.exit_with(verdict);
    bpf::load(Kind::TrafficClassifier, &program.assemble())
}

pub fn call_on_packet(program: &mut Program, helper: i32, arguments: &[bpf::Operand]) {
    program.set(1, From(PACKET));
    for (register, argument) in (2..).zip(arguments) {
        program.set(register, *argument);
    }
    program.call(helper);
}

/// Out of the interface in register 1.
pub fn redirect(program: &mut Program) {
    program.set(2, Value(0));
    program.call(REDIRECT);
    program.exit();
}

pub fn require_tap(program: &mut Program, map: &InterfaceMap, gone: Label) {
    program.set(0, Value(TAP.cast_signed()));
    look_up(program, map, gone);
}

/// Replaces the key in register 0 with a pointer to its interface's index.
pub fn look_up(program: &mut Program, map: &InterfaceMap, absent: Label) {
    program.store(Width::Word, SCRATCH, 0);
    program.look_up(map.as_fd(), SCRATCH, absent);
}
