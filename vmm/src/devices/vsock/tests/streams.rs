use std::io::Write;
use std::net::Shutdown;
use std::thread;

use virtio_bindings::virtio_mmio::VIRTIO_MMIO_STATUS;

use super::*;

#[test]
fn the_host_sends_no_more_than_the_guests_credit() {
    let mut guest = Guest::new();
    guest.capacity = 10_000;
    let mut host = guest.connect(1);
    let sent = pattern(95_000);
    host.write_all(&sent).unwrap();
    drop(host);

    let mut received = payloads(&guest.receive());
    assert_eq!(received.len(), 10_000);
    assert!(guest.device_is_idle());
    let last = loop {
        guest.consumed = received.len().try_into().unwrap();
        guest.send(guest.header(1, op::CREDIT_UPDATE), &[]);
        let mut packets = guest.receive();
        assert!(payloads(&packets).len() <= 10_000);
        received.extend(payloads(&packets));
        if received.len() == sent.len() {
            break packets.pop().unwrap().header;
        }
        assert!(packets.iter().all(|packet| packet.header.op == op::DATA) && !packets.is_empty());
    };
    assert_eq!(received, sent);
    assert_eq!((last.op, last.flags), (op::SHUTDOWN, NO_MORE_SENDING));
}

#[test]
fn a_slow_reader_gets_every_byte_before_the_close_is_acknowledged() {
    let mut guest = Guest::new();
    let host = guest.connect(1);
    let sent = fill_past_the_socket(&mut guest, 1);
    guest.shut_down(1, NO_MORE_OF_EITHER);
    assert!(guest.receive().is_empty());
    assert!(guest.device_is_idle());
    assert_eq!(guest.drain(&host), sent);
    assert_eq!(guest.receive_ops(), [op::RESET]);
}

#[test]
fn a_slow_reader_gets_every_byte_after_the_guest_has_forgotten_the_connection() {
    let forget: [fn(&mut Guest); 2] = [
        |guest| guest.send(guest.header(1, op::RESET), &[]),
        |guest| {
            guest.driver.write(VIRTIO_MMIO_STATUS, 0).unwrap();
        },
    ];
    for forget in forget {
        let mut guest = Guest::new();
        let mut host = guest.connect(1);
        let sent = fill_past_the_socket(&mut guest, 1);
        forget(&mut guest);
        let worker = guest.driver.worker();
        let worker = thread::spawn(move || worker.run());
        guest.driver.transport.stop();
        let mut received = Vec::new();
        host.read_to_end(&mut received).unwrap();
        assert_eq!(received, sent);
        worker.join().unwrap().unwrap();
    }
}

#[test]
fn credit_comes_back_unasked_as_the_host_reads() {
    let mut guest = Guest::new();
    let mut host = guest.connect(1);
    let mut sent = fill_past_the_socket(&mut guest, 1);
    for chunk in sent.chunks_mut(4096) {
        guest.driver.serve().unwrap();
        host.read_exact(chunk).unwrap();
    }
    let update = guest.receive().pop().unwrap().header;
    assert_eq!({ update.op }, op::CREDIT_UPDATE);
    assert!(sent.len() - update.fwd_cnt as usize <= CAPACITY as usize / 4);
}

#[test]
fn either_side_can_finish_sending_and_still_receive() {
    let mut guest = Guest::new();
    let mut host = guest.connect(1);
    guest.shut_down(1, NO_MORE_SENDING);
    assert_eq!(guest.drain(&host), b"");
    host.write_all(b"reply").unwrap();
    assert_eq!(payloads(&guest.receive()), b"reply");

    let host = guest.connect(2);
    host.shutdown(Shutdown::Write).unwrap();
    assert_eq!(guest.receive_ops(), [op::SHUTDOWN]);
    guest.write(2, b"reply");
    guest.shut_down(2, NO_MORE_OF_EITHER);
    assert_eq!(guest.drain(&host), b"reply");
}

#[test]
fn writing_to_a_side_that_closed_fails_in_both_directions() {
    let mut guest = Guest::new();
    let host = guest.connect(1);
    host.shutdown(Shutdown::Read).unwrap();
    guest.write(1, b"unheard");
    let notice = guest.receive().pop().unwrap().header;
    assert_eq!((notice.op, notice.flags), (op::SHUTDOWN, NO_MORE_RECEIVING));

    guest.capacity = 0;
    let mut host = guest.connect(2);
    host.write_all(&pattern(100_000)).unwrap();
    guest.write(2, b"goodbye");
    guest.shut_down(2, NO_MORE_OF_EITHER);
    assert_eq!(guest.drain(&host), b"goodbye");
    assert!(host.write_all(b"unheard").is_err());
}

#[test]
fn a_bulk_transfer_does_not_starve_another_connection() {
    let mut guest = Guest::new();
    let (mut bulk, mut urgent) = (guest.connect(1), guest.connect(2));
    bulk.write_all(&pattern(100_000)).unwrap();
    urgent.write_all(b"signal").unwrap();
    assert!(
        guest.receive()[..2]
            .iter()
            .any(|packet| packet.payload == b"signal")
    );
}
