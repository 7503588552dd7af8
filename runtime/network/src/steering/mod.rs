//! The tc programs that send each frame to the side that wants it.
//!
//! On the host they share a map that has the tap at [`TAP`], and each link under its VLAN. The tap
//! leaves it when the VMM dies, and from then on they pass everything as if they were not there.

mod outbound;
mod policed;
mod sort;

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use runtier_container::bpf::Operand::{From, Value};
use runtier_container::bpf::Test::{Equal, Unequal};
use runtier_container::bpf::{self, InterfaceMap, Kind, Label, Program, Width};

use crate::LO;
pub use outbound::{Identity, outbound};
pub use policed::Flows;
use sort::{ETHER_TYPE, ETHER_TYPE_AT, Exits, PACKET, sort, wire};

/// No VLAN has this number.
pub const TAP: u32 = 0;
/// IEEE 802's EtherType for local experiments. It takes a frame on `lo` away from the IP stack.
pub const DIVERTED: u16 = 0x88b5;

const GO_ON: i32 = -1;

// Fields of `struct __sk_buff`.
const PACKET_TYPE: i16 = 4;
const SCRATCH: i16 = ETHER_TYPE - 8;

const LOOK_UP: i32 = 1;
const STORE_BYTES: i32 = 9;
const SEND_COPY: i32 = 13;
const PUSH_VLAN: i32 = 18;
const POP_VLAN: i32 = 19;
const REDIRECT: i32 = 23;
const SOCKET_COOKIE: i32 = 46;

/// For what arrives on one of the host's links. The host keeps what its own sockets wait for, so
/// that it can still open connections: Docker's resolver does, from inside the namespace.
pub fn inbound(
    map: &InterfaceMap,
    flows: Option<&Flows>,
    tap: u32,
    vlan: u16,
) -> io::Result<OwnedFd> {
    let mut program = begin();
    let [host, caller, guest, both] = program.labels();
    let tap = Value(tap.cast_signed());
    let push_vlan = |program: &mut Program| {
        let tag = [wire(0x8100), vlan.into()].map(Value);
        call_on_packet(program, PUSH_VLAN, &tag);
        program.jump_if(0, Unequal, Value(0), host);
    };
    require_tap(&mut program, map, host);
    program.load(0, Width::Word, PACKET, PACKET_TYPE);
    program.jump_if(0, Unequal, Value(libc::PACKET_HOST.into()), both);
    let exits = Exits {
        claimed: host,
        unclaimed: caller,
        echo_request: caller,
        unreachable: both,
        common: both,
        other: guest,
    };
    sort(&mut program, &exits, false);

    program.place(caller);
    if let Some(flows) = flows {
        flows.note_caller(&mut program, vlan);
    }
    program.place(guest);
    push_vlan(&mut program);
    program.set(1, tap);
    redirect(&mut program);
    program.place(both);
    push_vlan(&mut program);
    call_on_packet(&mut program, SEND_COPY, &[tap, Value(0)]);
    call_on_packet(&mut program, POP_VLAN, &[]);
    end(program, host, GO_ON)
}

/// For what is sent on either side's `lo`. What no socket here wants is marked as [`DIVERTED`],
/// unless it has come from the other side, through a socket with one of these cookies.
pub fn loopback(
    map: Option<&InterfaceMap>,
    flows: Option<&Flows>,
    cookies: &[u64],
) -> io::Result<OwnedFd> {
    let mut program = begin();
    let [here, there, both, answer] = program.labels();
    let policed = map.zip(flows);
    let set_ether_type = |program: &mut Program, from: i16| {
        program.point_to_stack(3, from);
        let arguments = [Value(ETHER_TYPE_AT), From(3), Value(2), Value(0)];
        call_on_packet(program, STORE_BYTES, &arguments);
    };
    if let Some(map) = map {
        require_tap(&mut program, map, here);
    }
    call_on_packet(&mut program, SOCKET_COOKIE, &[]);
    for cookie in cookies {
        program.set_wide(1, *cookie);
        program.jump_if(0, Equal, From(1), here);
    }
    program.set(0, Value(wire(DIVERTED)));
    program.store(Width::Word, SCRATCH, 0);
    let exits = Exits {
        claimed: here,
        unclaimed: there,
        echo_request: here,
        // The datagram that it refuses may be either side's.
        unreachable: both,
        common: here,
        other: if policed.is_some() { answer } else { here },
    };
    sort(&mut program, &exits, true);

    if let Some((map, flows)) = policed {
        program.place(answer);
        flows.return_to_guest(&mut program, map, here);
    }
    program.place(there);
    set_ether_type(&mut program, SCRATCH);
    program.jump(here);
    program.place(both);
    set_ether_type(&mut program, SCRATCH);
    let lo = [Value(LO.cast_signed()), Value(0)];
    call_on_packet(&mut program, SEND_COPY, &lo);
    set_ether_type(&mut program, ETHER_TYPE);
    end(program, here, GO_ON)
}

fn begin() -> Program {
    let mut program = Program::default();
    program.set(PACKET, From(1));
    program
}

fn end(mut program: Program, last: Label, verdict: i32) -> io::Result<OwnedFd> {
    program.place(last);
    program.exit_with(verdict);
    bpf::load(Kind::TrafficClassifier, &program.assemble())
}

fn call_on_packet(program: &mut Program, helper: i32, arguments: &[bpf::Operand]) {
    program.set(1, From(PACKET));
    for (register, argument) in (2..).zip(arguments) {
        program.set(register, *argument);
    }
    program.call(helper);
}

/// Out of the interface in register 1.
fn redirect(program: &mut Program) {
    program.set(2, Value(0));
    program.call(REDIRECT);
    program.exit();
}

fn require_tap(program: &mut Program, map: &InterfaceMap, gone: Label) {
    program.set(0, Value(TAP.cast_signed()));
    look_up(program, map, gone);
}

/// Replaces the key in register 0 with a pointer to its interface's index.
fn look_up(program: &mut Program, map: &InterfaceMap, absent: Label) {
    program.store(Width::Word, SCRATCH, 0);
    program.set_map(1, map.as_fd());
    program.point_to_stack(2, SCRATCH);
    program.call(LOOK_UP);
    program.jump_if(0, Equal, Value(0), absent);
}
