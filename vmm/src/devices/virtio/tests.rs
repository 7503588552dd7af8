//! The transport and the rings, driven through the simplest device.

use std::io::Write;

use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::{VRING_DESC_F_INDIRECT, VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};
use virtio_queue::QueueT;
use vm_memory::{Bytes, GuestAddress};

use super::state::TransportState;
use super::worker::Next;
use crate::devices::balloon::Balloon;
use crate::devices::rng::Rng;
use crate::rig::{Driver, MEMORY_SIZE, RUNNING, net_on_wire};

#[test]
fn a_request_is_answered_with_an_interrupt_and_a_bounded_reply() {
    let mut driver = Driver::new(Rng);
    driver.serve().unwrap();
    assert!(driver.interrupts.read().is_err());
    [64, 64, 1 << 20]
        .into_iter()
        .for_each(|length| driver.lend(0, length));
    driver.serve().unwrap();
    let [first, second, large] = [(); 3].map(|()| driver.take(0).unwrap());
    assert_eq!((first.len(), large.len()), (64, 256));
    assert_ne!(first, second);
    assert_eq!(driver.interrupts.read().unwrap(), 1);
}

#[test]
fn frames_in_both_directions_share_one_interrupt() {
    let (net, mut wire) = net_on_wire();
    let mut driver = Driver::new(net);
    (0..40).for_each(|_| driver.lend(0, 4096));
    (0..3).for_each(|_| wire.write_all(&[1; 100]).unwrap());
    driver.send(1, &[&[1; 100]]);
    driver.serve().unwrap();
    let completed = [0, 1].map(|queue| std::iter::from_fn(|| driver.take(queue)).count());
    assert_eq!(completed, [3, 1]);
    assert_eq!(driver.interrupts.read().unwrap(), 1);
}

#[test]
fn a_full_queue_is_followed_by_another_round() {
    let mut driver = Driver::new(Rng);
    (0..8).for_each(|_| driver.lend(0, 8));
    assert_eq!(driver.worker().round().unwrap(), Next::Nothing);
    assert_eq!(driver.worker().round().unwrap(), Next::DriverOrHost);
}

#[test]
fn a_reset_device_touches_no_memory() {
    let mut driver = Driver::new(Rng);
    driver.lend(0, 8);
    driver.write(VIRTIO_MMIO_STATUS, 0).unwrap();
    assert_eq!(driver.read(VIRTIO_MMIO_QUEUE_READY), 0);
    assert_eq!(driver.worker().round().unwrap(), Next::Driver);
    assert_eq!(driver.take(0), None);
}

#[test]
fn legacy_drivers_and_unknown_features_are_refused() {
    for high_half in [0, 0b101] {
        let driver = Driver::new(Rng);
        driver.write(VIRTIO_MMIO_STATUS, 0).unwrap();
        driver.write(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1).unwrap();
        driver
            .write(VIRTIO_MMIO_DRIVER_FEATURES, high_half)
            .unwrap();
        driver.write(VIRTIO_MMIO_STATUS, RUNNING).unwrap();
        assert_eq!(driver.read(VIRTIO_MMIO_STATUS), 0b0111);
    }
}

#[test]
fn a_driver_must_take_the_devices_own_features() {
    let driver = Driver::new(Balloon::default());
    assert_eq!(driver.read(VIRTIO_MMIO_STATUS), RUNNING);
    driver.write(VIRTIO_MMIO_STATUS, 0).unwrap();
    driver.write(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1).unwrap();
    driver.write(VIRTIO_MMIO_DRIVER_FEATURES, 1).unwrap();
    driver.write(VIRTIO_MMIO_STATUS, RUNNING).unwrap();
    assert_eq!(driver.read(VIRTIO_MMIO_STATUS), 0b0111);
}

#[test]
fn a_new_configuration_is_signalled_until_it_is_acknowledged() {
    let driver = Driver::new(Rng);
    let signalled = || driver.read(VIRTIO_MMIO_INTERRUPT_STATUS) & VIRTIO_MMIO_INT_CONFIG != 0;
    assert!(!signalled());
    driver.transport.announce_config().unwrap();
    assert_eq!(driver.interrupts.read().unwrap(), 1);
    driver
        .write(VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_VRING)
        .unwrap();
    assert!(signalled());
    driver
        .write(VIRTIO_MMIO_INTERRUPT_ACK, VIRTIO_MMIO_INT_CONFIG)
        .unwrap();
    assert!(!signalled());
}

#[test]
fn with_event_indexes_only_the_awaited_entry_interrupts() {
    let mut driver = Driver::new(Rng);
    let wish = {
        let state = &mut driver.transport.lock().state;
        state.queues[0].0.set_event_idx(true);
        GuestAddress(state.queues[0].0.avail_ring() + 4 + 2 * 8)
    };
    driver.memory.write_obj(2u16, wish).unwrap();
    let interrupted = [1, 3, 1].map(|requests| {
        (0..requests).for_each(|_| driver.lend(0, 8));
        driver.serve().unwrap();
        driver.interrupts.read().is_ok()
    });
    assert_eq!(interrupted, [false, true, false]);
}

#[test]
fn bad_queue_sizes_and_alignments_are_errors() {
    let driver = Driver::new(Rng);
    driver.write(VIRTIO_MMIO_STATUS, 0).unwrap();
    for size in [0, 3, 16, 0x1_0008] {
        assert!(driver.write(VIRTIO_MMIO_QUEUE_NUM, size).is_err(), "{size}");
    }
    assert!(driver.write(VIRTIO_MMIO_QUEUE_DESC_LOW, 8).is_err());
}

#[test]
fn buffers_outside_memory_are_errors() {
    let end = u64::from(MEMORY_SIZE);
    for (address, length) in [(end, 1), (end - 4, 8), (u64::MAX, 2), (0x1000, u32::MAX)] {
        let mut driver = Driver::new(Rng);
        let head = driver.describe(0, address, length, VRING_DESC_F_WRITE, 0);
        driver.publish(0, head);
        assert!(driver.serve().is_err(), "{address:#x} + {length}");
    }
}

#[test]
fn rings_outside_memory_are_errors() {
    for register in [VIRTIO_MMIO_QUEUE_AVAIL_HIGH, VIRTIO_MMIO_QUEUE_USED_HIGH] {
        let driver = Driver::new(Rng);
        driver.write(VIRTIO_MMIO_QUEUE_SEL, 0).unwrap();
        driver.write(VIRTIO_MMIO_QUEUE_READY, 0).unwrap();
        driver.write(register, u32::MAX).unwrap();
        driver.write(VIRTIO_MMIO_QUEUE_READY, 1).unwrap();
        assert!(driver.serve().is_err());
    }
}

#[test]
fn indexes_past_the_queue_are_errors() {
    let mut driver = Driver::new(Rng);
    driver.publish(0, 8);
    assert!(driver.serve().is_err());

    let mut driver = Driver::new(Rng);
    (0..9).for_each(|_| driver.lend(0, 8));
    assert!(driver.serve().is_err());
}

#[test]
fn chains_that_loop_come_to_an_end() {
    let mut driver = Driver::new(Rng);
    let to_itself = driver.describe(0, 0x1_0000, 1, VRING_DESC_F_WRITE | VRING_DESC_F_NEXT, 0);
    let to_own_table = driver.describe(0, 16, 16, VRING_DESC_F_INDIRECT, 0);
    driver.publish(0, to_itself);
    driver.publish(0, to_own_table);
    driver.serve().unwrap();
    assert_eq!([(); 2].map(|()| driver.take(0).unwrap().len()), [8, 0]);
}

#[test]
fn a_transport_carries_on_from_its_serialized_state() {
    let mut driver = Driver::new(Rng);
    driver.lend(0, 8);
    driver.serve().unwrap();
    let saved = serde_json::to_string(&driver.transport.lock().state).unwrap();
    driver.write(VIRTIO_MMIO_STATUS, 0).unwrap();
    driver.transport.lock().state = serde_json::from_str(&saved).unwrap();
    driver.lend(0, 16);
    driver.serve().unwrap();
    assert_eq!(
        [(); 3].map(|()| driver.take(0).map(|reply| reply.len())),
        [Some(8), Some(16), None]
    );

    let damaged = saved.replace("\"size\":8", "\"size\":7");
    assert!(serde_json::from_str::<TransportState>(&damaged).is_err());
}

#[test]
fn a_request_made_during_a_pause_is_served_after_a_restore() {
    let mut driver = Driver::new(Rng);
    driver.transport.set_paused(true);
    driver.lend(0, 8);
    driver.serve().unwrap();
    assert_eq!(driver.take(0), None);
    driver.move_to(Rng);
    driver.serve().unwrap();
    assert_eq!(driver.take(0).unwrap().len(), 8);
}

#[test]
fn a_restore_raises_only_an_interrupt_that_the_driver_may_have_missed() {
    for (seen, raised) in [(0u16, true), (1, false)] {
        let mut driver = Driver::new(Rng);
        driver.lend(0, 8);
        driver.serve().unwrap();
        let wish = {
            let queue = &mut driver.transport.lock().state.queues[0].0;
            queue.set_event_idx(true);
            GuestAddress(queue.avail_ring() + 4 + 2 * u64::from(queue.size()))
        };
        driver.memory.write_obj(seen, wish).unwrap();
        driver.move_to(Rng);
        assert_eq!(driver.interrupts.read().is_ok(), raised);
    }
}

#[test]
fn the_queues_of_another_device_are_refused() {
    let driver = Driver::new(Rng);
    let saved = driver.transport.save(&driver.memory);
    let other = Driver::new(Balloon::default());
    assert!(other.transport.restore(saved).is_err());
}
