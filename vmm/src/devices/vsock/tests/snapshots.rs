use std::io::Write;

use super::super::state::{ConnectionState, VsockState};
use super::*;
use crate::devices::virtio::Device;
use crate::error::ImageError;
use crate::image::tests::refusal;
use crate::rig::reader_of;

#[test]
fn a_connection_keeps_its_credit_and_all_that_the_host_had_written() {
    let mut guest = Guest::new();
    guest.capacity = 10_000;
    let sent = pattern(150_000);
    guest.connect(1).write_all(&sent).unwrap();
    let mut received = payloads(&guest.receive());

    let [mut host] = guest.move_house([1]);
    assert!(guest.receive().is_empty());
    guest.capacity = CAPACITY;
    guest.write(1, b"more room");
    let packets = guest.receive();
    received.extend(payloads(&packets));
    assert_eq!(received, sent);

    // The old host had also finished writing, and the new one cannot take that back.
    let last = packets.last().unwrap().header;
    assert_eq!((last.op, last.flags), (op::SHUTDOWN, NO_MORE_SENDING));
    assert!(host.write(b"late").is_err());
    guest.shut_down(1, NO_MORE_SENDING);
    assert_eq!(guest.drain(&host), b"more room");
}

#[test]
fn what_waited_for_the_old_host_goes_to_the_new_and_then_ends() {
    let mut guest = Guest::new();
    let old = guest.connect(1);
    let sent = fill_past_the_socket(&mut guest, 1);
    guest.shut_down(1, NO_MORE_SENDING);

    let [mut new] = guest.move_house([1]);
    let (before, after) = (guest.drain(&old), guest.drain(&new));
    assert!(!after.is_empty());
    assert_eq!([before, after].concat(), sent);
    new.write_all(b"still open").unwrap();
    assert_eq!(payloads(&guest.receive()), b"still open");
}

#[test]
fn a_connection_with_no_offer_is_reset_and_an_offer_with_no_connection_stands() {
    let mut guest = Guest::new();
    let _old = guest.connect(1);
    let [mut host] = guest.move_house([2]);
    assert_eq!(guest.receive_ops(), [op::RESET]);
    host.write_all(b"hello").unwrap();
    guest.send(guest.header(2, op::REQUEST), &[]);
    assert_eq!(payloads(&guest.receive()), b"hello");
}

#[test]
fn a_connection_with_more_than_its_credit_is_refused() {
    let state = ConnectionState {
        to_host: pattern(CAPACITY + 1).into(),
        ..Default::default()
    };
    let mut input = reader_of(|out| {
        out.put("vsock", &(VsockState::default(), 1usize))?;
        out.put("connection", &(Ports::default(), state))
    });
    let mut device = Vsock::new(Offers::pair().unwrap().1).unwrap();
    let cause = refusal(device.restore(&mut input));
    assert!(matches!(cause, ImageError::Damaged(_)));
}
