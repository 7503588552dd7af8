//! The tc programs that send each frame to the side that wants it.
//!
//! On the host they share a map that has the tap at [`TAP`], and each link under its VLAN. The tap
//! leaves it when the VMM dies, and from then on they pass everything as if they were not there.

mod access;
mod fragments;
mod outbound;
mod policed;
mod sort;

use std::io;
use std::os::fd::OwnedFd;

use runtier_container::bpf::Operand::{From, Value};
use runtier_container::bpf::Test::{Equal, Unequal};
use runtier_container::bpf::{InterfaceMap, Program, Width};

pub use access::{tag, untag};
pub use fragments::TAP;
pub use outbound::{Identity, Layer, outbound};
pub use policed::Flows;

use crate::LO;
use fragments::{
    GO_ON, PACKET_TYPE, POP_VLAN, PUSH_VLAN, SCRATCH, SEND_COPY, SOCKET_COOKIE, STORE_BYTES, begin,
    call_on_packet, end, redirect, require_tap,
};
use sort::{ETHER_TYPE, ETHER_TYPE_AT, Exits, PACKET, sort, wire};

/// IEEE 802's EtherType for local experiments. It takes a frame on `lo` away from the IP stack.
pub const DIVERTED: u16 = 0x88b5;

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

pub fn drop_all() -> io::Result<OwnedFd> {
    let mut program = begin();
    let [all] = program.labels();
    end(program, all, outbound::DROP)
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
