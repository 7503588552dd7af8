use std::fs::File;
use std::io::{Read, Write};

use virtio_bindings::virtio_ring::{VRING_DESC_F_INDIRECT, VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};
use virtio_queue::desc::split::Descriptor;
use vm_memory::{Bytes, GuestAddress};

use super::*;
use crate::devices::virtio::Next;
use crate::rig::{Driver, MEMORY_SIZE, net_on_wire};

fn connected() -> (Driver, File) {
    let (net, wire) = net_on_wire();
    (Driver::new(net), wire)
}

fn frame(size: usize) -> Vec<u8> {
    (0..=250).cycle().take(size).collect()
}

fn lend(driver: &mut Driver, count: usize, size: u32) {
    (0..count).for_each(|_| driver.lend(TO_GUEST, size));
}

/// Joins as many buffers as the header says, and checks the result against what was sent.
fn expect_frame(driver: &mut Driver, size: usize) -> u16 {
    let mut bytes = driver.take(TO_GUEST).unwrap();
    let count = u16::from_le_bytes([bytes[BUFFER_COUNT], bytes[BUFFER_COUNT + 1]]);
    (1..count).for_each(|_| bytes.extend(driver.take(TO_GUEST).unwrap()));
    let mut expected = frame(size);
    expected[BUFFER_COUNT..HEADER_SIZE].copy_from_slice(&count.to_le_bytes());
    assert!(bytes == expected, "a frame of {size} bytes was changed");
    count
}

#[test]
fn a_frame_in_pieces_leaves_whole_and_one_of_a_wrong_size_is_dropped() {
    let (mut driver, mut wire) = connected();
    let sent = frame(MAX_FRAME);
    driver.send(FROM_GUEST, &[&sent[..HEADER_SIZE - 1]]);
    driver.send(FROM_GUEST, &[&sent, &[0]]);
    driver.send(FROM_GUEST, &[&sent[..5], &sent[5..4000], &sent[4000..]]);
    driver.serve().unwrap();
    let mut received = vec![0; 2 * MAX_FRAME];
    let size = wire.read(&mut received).unwrap();
    assert!(received[..size] == sent);
    assert!(wire.read(&mut received).is_err());
    assert_eq!(std::iter::from_fn(|| driver.take(FROM_GUEST)).count(), 3);
}

#[test]
fn each_frame_takes_only_the_buffers_that_it_needs() {
    let (mut driver, mut wire) = connected();
    lend(&mut driver, 100, 1536);
    // Often enough for the rings to wrap.
    for _ in 0..10 {
        let sizes = [72, 1536, 1537, MAX_FRAME];
        for size in sizes {
            wire.write_all(&frame(size)).unwrap();
        }
        driver.serve().unwrap();
        assert_eq!(
            sizes.map(|size| expect_frame(&mut driver, size)),
            [1, 1, 2, 43]
        );
        assert_eq!(driver.take(TO_GUEST), None);
        lend(&mut driver, 47, 1536);
    }
}

#[test]
fn a_frame_waits_for_room_and_the_device_sleeps_meanwhile() {
    let (mut driver, mut wire) = connected();
    wire.write_all(&frame(60_000)).unwrap();
    for _ in 0..2 {
        assert_eq!(driver.worker().round().unwrap(), Next::Driver);
        assert_eq!(driver.take(TO_GUEST), None);
        lend(&mut driver, 16, 4096);
    }
    assert_eq!(driver.worker().round().unwrap(), Next::DriverOrHost);
    assert_eq!(expect_frame(&mut driver, 60_000), 15);
}

#[test]
fn a_queue_that_only_just_holds_a_frame_is_no_reason_to_spin() {
    let (mut driver, _wire) = connected();
    lend(&mut driver, 256, 257);
    assert_eq!(driver.worker().round().unwrap(), Next::DriverOrHost);
}

#[test]
fn a_frame_that_may_have_been_cut_short_is_dropped() {
    let (mut driver, mut wire) = connected();
    lend(&mut driver, 40, 4096);
    wire.write_all(&frame(100_000)).unwrap();
    wire.write_all(&frame(100)).unwrap();
    (0..2).for_each(|_| driver.serve().unwrap());
    assert_eq!(expect_frame(&mut driver, 100), 1);
}

#[test]
fn with_the_tap_gone_frames_are_dropped_and_the_device_sleeps() {
    let (mut driver, wire) = connected();
    drop(wire);
    lend(&mut driver, 40, 4096);
    driver.send(FROM_GUEST, &[&frame(100)]);
    assert_eq!(driver.worker().round().unwrap(), Next::Driver);
    assert_eq!(driver.take(FROM_GUEST), Some(Vec::new()));
}

#[test]
fn useless_receive_buffers_are_errors() {
    let (mut driver, _wire) = connected();
    lend(&mut driver, 256, 0);
    assert!(matches!(driver.serve(), Err(DeviceError::Protocol(_))));

    let (mut driver, _wire) = connected();
    let outside = driver.describe(
        TO_GUEST,
        (MEMORY_SIZE - 8).into(),
        4096,
        VRING_DESC_F_WRITE,
        0,
    );
    driver.publish(TO_GUEST, outside);
    assert!(matches!(driver.serve(), Err(DeviceError::Memory(_))));

    let (mut driver, mut wire) = connected();
    driver.publish(TO_GUEST, 256);
    lend(&mut driver, 40, 4096);
    wire.write_all(&frame(100)).unwrap();
    assert!(matches!(driver.serve(), Err(DeviceError::Queue(_))));
}

#[test]
fn a_chain_in_too_many_pieces_is_an_error() {
    let (mut driver, _wire) = connected();
    let table = 48 << 20;
    for index in 0..2000u16 {
        let piece = Descriptor::new(0, 1, VRING_DESC_F_NEXT.try_into().unwrap(), index + 1);
        driver
            .memory
            .write_obj(piece, GuestAddress(table + 16 * u64::from(index)))
            .unwrap();
    }
    let head = driver.describe(FROM_GUEST, table, 16 * 2000, VRING_DESC_F_INDIRECT, 0);
    driver.publish(FROM_GUEST, head);
    assert!(matches!(driver.serve(), Err(DeviceError::Protocol(_))));
}

#[test]
fn what_is_not_a_tap_is_refused() {
    assert!(Net::on_tap(tempfile::tempfile().unwrap().into()).is_err());
}
