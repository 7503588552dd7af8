//! A driver that writes anything to the registers, rings and buffers of each device.
//! virtio-fs has the target `files`.

use std::io::{Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

use runtier_vmm::DeviceError;
use runtier_vmm::rig::{
    Balloon, Block, Driver, GrowthArea, MEMORY_SIZE, Mem, RUNNING, Region, Rng, Vsock, file_of,
    net_on_wire, reader_of,
};
use runtier_vmm::vsock::Offers;
use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::{
    VIRTIO_RING_F_EVENT_IDX, VRING_DESC_F_INDIRECT, VRING_DESC_F_NEXT, VRING_DESC_F_WRITE,
};
use vm_memory::{Bytes, GuestAddress};

use crate::Input;

const DISK_BYTES: u64 = 64 * 512;
/// Part of a sector, which is not the guest's.
const DISK_END: &[u8] = b"past the end";
const LARGEST_FRAME: usize = 12 + (64 << 10) + 128;
const LENGTHS: [u32; 10] = [1, 10, 16, 24, 44, 512, 513, 4096, 0x8000, 0x1_1000];

pub fn run(input: &mut Input<'_>) -> bool {
    let device = input.pick(&[rng, balloon, vsock, block, net, mem]);
    device(input)
}

fn rng(input: &mut Input<'_>) -> bool {
    drive(Driver::new(Rng), input, any_fields, |_| ())
}

fn balloon(input: &mut Input<'_>) -> bool {
    drive(Driver::new(Balloon::default()), input, any_fields, |_| ())
}

fn vsock(input: &mut Input<'_>) -> bool {
    let (offers, inbox) = Offers::pair().unwrap();
    let mut stream = offers.offer(1).unwrap();
    stream.write_all(&[1; 5000]).unwrap();
    let packet = |input: &mut Input<'_>| {
        let kind = 1 | u32::from(input.byte() % 8) << 16;
        let fields = [
            3,
            0,
            2,
            0,
            1,
            1,
            input.word(),
            kind,
            input.word(),
            input.word(),
            0,
        ];
        fields.map(u32::to_le_bytes).concat()
    };
    drive(
        Driver::new(Vsock::new(inbox).unwrap()),
        input,
        packet,
        |_| (),
    )
}

fn block(input: &mut Input<'_>) -> bool {
    let disk = file_of(DISK_BYTES);
    disk.write_all_at(DISK_END, DISK_BYTES).unwrap();
    let device = Block::new(disk.try_clone().unwrap().into()).unwrap();
    let request = |input: &mut Input<'_>| {
        let fields = [
            input.pick(&[0, 1, 4, 11, 13, 99]),
            input.number(),
            input.number(),
            input.number(),
        ];
        fields.map(u64::to_le_bytes)[..input.pick(&[2, 4])].concat()
    };
    let got_far = drive(Driver::new(device), input, request, |_| ());
    let mut end = [0; 64];
    let length = disk.read_at(&mut end, DISK_BYTES).unwrap();
    assert_eq!(&end[..length], DISK_END);
    got_far
}

fn net(input: &mut Input<'_>) -> bool {
    static ZEROS: [u8; LARGEST_FRAME + 1] = [0; _];
    let (device, mut wire) = net_on_wire();
    let arrive = |input: &mut Input<'_>| {
        let _ = wire.write(&ZEROS[..ZEROS.len().min(input.word() as usize)]);
    };
    let got_far = drive(Driver::new(device), input, any_fields, arrive);
    let mut frame = vec![0; ZEROS.len()];
    while let Ok(length @ 1..) = wire.read(&mut frame) {
        assert!((12..=LARGEST_FRAME).contains(&length), "{length}");
    }
    got_far
}

fn mem(input: &mut Input<'_>) -> bool {
    let area = GrowthArea::above(128, 512, 1 << 40).unwrap();
    let region = Arc::new(Mutex::new(Region::new(&area).unwrap()));
    let request = |input: &mut Input<'_>| {
        let address = area
            .start
            .0
            .wrapping_add(input.number() << input.pick(&[21, 21, 21, 0]));
        let fields = [input.below(5) as u64, address, input.number()];
        fields.map(u64::to_le_bytes).concat()
    };
    let mut most = 0;
    let resize = |input: &mut Input<'_>| {
        let granted = region
            .lock()
            .unwrap()
            .request(input.number(), |_, _| Ok(()));
        most = most.max(granted.unwrap_or(0));
    };
    let got_far = drive(Driver::new(Mem(region.clone())), input, request, resize);
    assert!(region.lock().unwrap().plugged_mib() <= most);
    got_far
}

fn any_fields(input: &mut Input<'_>) -> Vec<u8> {
    input.bytes(31).into()
}

/// Goes on until the device ends the guest. Returns whether a request was given back by then.
fn drive(
    mut driver: Driver,
    input: &mut Input<'_>,
    request: impl Fn(&mut Input<'_>) -> Vec<u8>,
    mut host_acts: impl FnMut(&mut Input<'_>),
) -> bool {
    let tables = driver.tables();
    let mut step = |input: &mut Input<'_>| {
        let queue = input.below(tables.len());
        match input.below(16) {
            0..6 => {
                let bytes = request(input);
                queue_chain(&mut driver, queue, &bytes, input);
            }
            6 => (0..input.byte()).for_each(|_| driver.lend(queue, 300)),
            7..11 => return driver.serve(),
            11 => host_acts(input),
            12 => {
                let at = input.pick(&tables[queue]) + input.word() % 0x1000;
                let bytes = &input.number().to_le_bytes()[..input.pick(&[2, 4, 8])];
                driver
                    .memory
                    .write_slice(bytes, GuestAddress(at.into()))
                    .unwrap();
            }
            13 | 14 => return use_registers(&driver, queue, input),
            _ => {
                // Whatever state the guest has reached can be saved, and read back.
                let saved = driver.transport.save(&driver.memory);
                let saved = reader_of(|out| out.put("it", &saved)).get("it").unwrap();
                driver.transport.restore(saved).unwrap();
            }
        }
        Ok(())
    };
    let mut is_alive = true;
    while is_alive && input.has_more() {
        is_alive = step(input).is_ok();
    }
    if is_alive {
        let _ = driver.serve();
    }
    let used = |ring: u32| {
        driver
            .memory
            .read_obj::<u16>(GuestAddress((ring + 2).into()))
    };
    tables.iter().any(|table| used(table[2]).unwrap() > 0)
}

/// The request, then buffers that are mostly sound.
fn queue_chain(driver: &mut Driver, queue: usize, request: &[u8], input: &mut Input<'_>) {
    let (count, mut head) = (1 + input.below(4), None);
    let has_request = !input.one_in(4);
    for position in 0..count {
        let mut address = driver.next_buffer(queue);
        let (mut length, mut flags) = (input.pick(&LENGTHS), VRING_DESC_F_WRITE);
        if position == 0 && has_request {
            driver
                .memory
                .write_slice(request, GuestAddress(address))
                .unwrap();
            (length, flags) = (request.len().try_into().unwrap(), 0);
        }
        if position + 1 < count {
            flags |= VRING_DESC_F_NEXT;
        }
        let mut next = driver.following(queue);
        match input.below(32) {
            ..22 => {}
            22..25 => flags ^= VRING_DESC_F_WRITE,
            25 => flags = input.word() % 8,
            26 => next = input.half_word(),
            // Large transfers would only be slow.
            27 => length = input.word() & !0x03f0_0000,
            28 => address = input.number(),
            29 => address = u64::from(MEMORY_SIZE).wrapping_sub(input.number()),
            30 => address = input.pick(&driver.tables()[queue]).into(),
            _ => (address, flags) = (driver.tables()[queue][0].into(), VRING_DESC_F_INDIRECT),
        }
        head.get_or_insert(driver.describe(queue, address, length, flags, next));
    }
    driver.publish(queue, head.unwrap());
}

fn use_registers(driver: &Driver, queue: usize, input: &mut Input<'_>) -> Result<(), DeviceError> {
    let register = u32::from(input.byte() % 0x50) * 4;
    let writes = match input.below(4) {
        0 => {
            let (offset, width) = (input.word() % 0x1000, input.below(9));
            driver.transport.read(register, &mut [0; 4]);
            driver.transport.read(offset, &mut [0; 8][..width]);
            return (driver.transport).write(offset, &input.number().to_le_bytes()[..width]);
        }
        1 => vec![(register, input.word())],
        // A queue can be changed only while it is not ready, and features before they are agreed.
        _ => {
            driver.write(VIRTIO_MMIO_DEVICE_FEATURES_SEL, 0)?;
            let wanted = driver.read(VIRTIO_MMIO_DEVICE_FEATURES);
            let unwanted = u32::from(input.one_in(4)) << VIRTIO_RING_F_EVENT_IDX;
            let setting = input.pick(&[
                VIRTIO_MMIO_QUEUE_SEL,
                VIRTIO_MMIO_QUEUE_NUM,
                VIRTIO_MMIO_QUEUE_DESC_LOW,
                VIRTIO_MMIO_QUEUE_DESC_HIGH,
                VIRTIO_MMIO_QUEUE_AVAIL_LOW,
                VIRTIO_MMIO_QUEUE_AVAIL_HIGH,
                VIRTIO_MMIO_QUEUE_USED_LOW,
                VIRTIO_MMIO_QUEUE_USED_HIGH,
            ]);
            let queue = queue.try_into().unwrap();
            vec![
                (VIRTIO_MMIO_STATUS, 1),
                (VIRTIO_MMIO_DRIVER_FEATURES_SEL, 0),
                (VIRTIO_MMIO_DRIVER_FEATURES, wanted & !unwanted),
                (VIRTIO_MMIO_QUEUE_SEL, queue),
                (VIRTIO_MMIO_QUEUE_READY, 0),
                (setting, input.word() & input.pick(&[!0, !1, !3, !15])),
                (VIRTIO_MMIO_QUEUE_SEL, queue),
                (VIRTIO_MMIO_QUEUE_READY, 1),
                (VIRTIO_MMIO_STATUS, RUNNING),
            ]
        }
    };
    (writes.into_iter()).try_for_each(|(register, value)| driver.write(register, value))
}

pub fn samples() -> Vec<Vec<u8>> {
    Vec::new()
}
