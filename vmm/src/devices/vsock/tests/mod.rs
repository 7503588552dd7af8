//! The device between a scripted guest and real host sockets.

mod hostile;
mod offers;
mod snapshots;
mod streams;

use std::io::Read;

use super::packet::*;
use super::rig::{GUEST_PORT, Guest, Packet, RECEIVE_BUFFER_SIZE};
use super::state::CAPACITY;
use super::{FROM_GUEST, Offers, TO_GUEST, Vsock};

fn pattern(length: u32) -> Vec<u8> {
    (0..=250).cycle().take(length as usize).collect()
}

fn payloads(packets: &[Packet]) -> Vec<u8> {
    packets
        .iter()
        .flat_map(|packet| &packet.payload)
        .copied()
        .collect()
}

/// Enough to fill the host's socket and leave some waiting in the device.
fn fill_past_the_socket(guest: &mut Guest, port: u32) -> Vec<u8> {
    let (mut sent, mut forwarded) = (Vec::new(), 0);
    loop {
        let credit = CAPACITY - (u32::try_from(sent.len()).unwrap() - forwarded);
        if credit == 0 {
            return sent;
        }
        guest.write(port, &pattern(credit));
        sent.extend(pattern(credit));
        guest.send(guest.header(port, op::CREDIT_REQUEST), &[]);
        forwarded = guest.receive().last().unwrap().header.fwd_cnt;
    }
}
