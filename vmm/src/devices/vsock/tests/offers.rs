use std::io::{ErrorKind, Write};

use super::*;

#[test]
fn an_offered_port_connects_once_and_no_other_does() {
    let mut guest = Guest::new();
    let _host = guest.connect(1);
    guest.send(guest.header(2, op::REQUEST), &[]);
    guest.send(
        Header {
            src_port: GUEST_PORT + 1,
            ..guest.header(1, op::REQUEST)
        },
        &[],
    );
    let answers: Vec<_> = guest
        .receive()
        .iter()
        .map(|p| (p.header.op, p.header.src_port, p.header.dst_port))
        .collect();
    assert_eq!(
        answers,
        [(op::RESET, 2, GUEST_PORT), (op::RESET, 1, GUEST_PORT + 1)]
    );
}

#[test]
fn what_the_host_did_before_the_guest_connected_still_arrives() {
    let mut guest = Guest::new();
    guest.offer(1).write_all(b"early").unwrap();
    guest.send(guest.header(1, op::REQUEST), &[]);
    let [response, data, end] = &guest.receive()[..] else {
        panic!("expected three packets")
    };
    assert_eq!({ response.header.op }, op::RESPONSE);
    assert_eq!(data.payload, b"early");
    assert_eq!(
        (end.header.op, end.header.flags),
        (op::SHUTDOWN, NO_MORE_SENDING)
    );
}

#[test]
fn a_new_offer_of_a_port_withdraws_the_old_one() {
    let mut guest = Guest::new();
    let old = guest.offer(1);
    let new = guest.connect(1);
    guest.write(1, b"hello");
    guest.shut_down(1, NO_MORE_SENDING);
    assert_eq!(
        (guest.drain(&old), guest.drain(&new)),
        (vec![], b"hello".to_vec())
    );
}

#[test]
fn offers_outlive_their_sender_which_leaves_the_device_idle() {
    let mut guest = Guest::new();
    let _host = guest.offer(1);
    guest.offers = Offers::pair().unwrap().0;
    guest.send(guest.header(1, op::REQUEST), &[]);
    assert_eq!(guest.receive_ops(), [op::RESPONSE]);
    assert!(guest.device_is_idle());
}

#[test]
fn offering_to_a_stuck_or_dead_vmm_fails_at_once() {
    let (offers, inbox) = Offers::pair().unwrap();
    let error = (0..).find_map(|port| offers.offer(port).err()).unwrap();
    assert_eq!(error.kind(), ErrorKind::WouldBlock);
    drop(inbox);
    assert_ne!(offers.offer(1).unwrap_err().kind(), ErrorKind::WouldBlock);
}
