use std::io::Write;

use super::*;
use crate::devices::vsock::MAX_REFUSALS;
use crate::error::DeviceError;

#[test]
fn a_packet_that_breaks_the_protocol_closes_only_its_connection() {
    let oversized = pattern(65_537);
    let cases: [(u16, u32, &[u8]); 6] = [
        (op::DATA, 5, b"four"),
        (op::DATA, u32::MAX, b"four"),
        (op::DATA, 65_537, &oversized),
        (op::REQUEST, 0, b""),
        (op::RESPONSE, 0, b""),
        (99, 0, b""),
    ];
    for (op, len, payload) in cases {
        let mut guest = Guest::new();
        let (victim, mut bystander) = (guest.connect(1), guest.connect(2));
        guest.send(
            Header {
                len,
                ..guest.header(1, op)
            },
            payload,
        );
        assert_eq!(guest.receive_ops(), [op::RESET]);
        assert_eq!(guest.drain(&victim), b"");
        bystander.write_all(b"alive").unwrap();
        assert_eq!(payloads(&guest.receive()), b"alive");
    }
}

#[test]
fn data_beyond_the_credit_is_not_buffered() {
    let mut guest = Guest::new();
    let host = guest.connect(1);
    let within_credit = fill_past_the_socket(&mut guest, 1);
    guest.write(1, &pattern(1 << 20));
    assert_eq!(guest.drain(&host), within_credit);
}

#[test]
fn a_guest_that_claims_more_than_it_was_sent_gets_nothing() {
    let mut guest = Guest::new();
    let mut host = guest.connect(1);
    guest.consumed = 1000;
    guest.send(guest.header(1, op::CREDIT_UPDATE), &[]);
    host.write_all(b"data").unwrap();
    assert!(guest.receive().is_empty());
    assert!(guest.device_is_idle());
}

#[test]
fn wrong_addresses_and_socket_types_do_not_claim_an_offer() {
    let mut guest = Guest::new();
    let _host = guest.offer(1);
    let request = guest.header(1, op::REQUEST);
    guest.send(
        Header {
            src_cid: 4,
            ..request
        },
        &[],
    );
    guest.send(
        Header {
            dst_cid: 1,
            ..request
        },
        &[],
    );
    guest.send(
        Header {
            op: op::RESET,
            ..request
        },
        &[],
    );
    assert!(guest.receive().is_empty());
    guest.send(
        Header {
            socket_type: 2,
            ..request
        },
        &[],
    );
    guest.send(request, &[]);
    assert_eq!(guest.receive_ops(), [op::RESET, op::RESPONSE]);
}

#[test]
fn refusals_do_not_pile_up() {
    let mut guest = Guest::without_buffers();
    (0..1000).for_each(|port| guest.send(guest.header(port, op::REQUEST), &[]));
    guest.driver.lend(TO_GUEST, RECEIVE_BUFFER_SIZE);
    assert_eq!(guest.receive().len(), MAX_REFUSALS);
}

#[test]
fn buffers_too_short_for_a_header_end_the_guest() {
    let mut guest = Guest::new();
    guest.driver.send(FROM_GUEST, &[&[0; 43]]);
    assert!(matches!(
        guest.driver.serve(),
        Err(DeviceError::Protocol(_))
    ));

    let mut guest = Guest::without_buffers();
    guest.send(guest.header(1, op::REQUEST), &[]);
    guest.driver.lend(TO_GUEST, 44);
    assert!(matches!(
        guest.driver.serve(),
        Err(DeviceError::Protocol(_))
    ));
}
