//! A guest's virtio driver, for tests: it uses the real registers and rings, without KVM.

use std::io;
use std::sync::Arc;

use virtio_bindings::virtio_mmio::*;
use virtio_bindings::virtio_ring::{VRING_DESC_F_NEXT, VRING_DESC_F_WRITE};
use virtio_queue::desc::split::Descriptor;
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};
use vmm_sys_util::eventfd::{EFD_NONBLOCK, EventFd};

use super::reader_of;
use crate::devices::virtio::{Device, Interrupt, Transport, Worker};
use crate::error::DeviceError;

pub const MEMORY_SIZE: u32 = 64 << 20;
pub const RUNNING: u32 = 0b1111;
const DEVICE_FEATURES: u32 = (1 << 24) - 1;
/// Each queue has an area: its three tables, then a buffer for each descriptor.
const AREA: u32 = 20 << 20;
const AVAILABLE: u32 = 0x4000;
const USED: u32 = 0x8000;
const BUFFERS: u32 = 0x1_0000;
const BUFFER_SIZE: u32 = 0x1_1000;

pub struct Driver {
    pub memory: GuestMemoryMmap,
    pub transport: Arc<Transport>,
    /// Counts them.
    pub interrupts: EventFd,
    queues: Vec<Cursor>,
}

impl Interrupt for EventFd {
    fn raise(&self) -> io::Result<()> {
        self.write(1)
    }
}

fn plug(device: impl Device + 'static, interrupts: &EventFd) -> Arc<Transport> {
    let line = Box::new(interrupts.try_clone().unwrap());
    Arc::new(Transport::new(Box::new(device), line).unwrap())
}

#[derive(Default)]
struct Cursor {
    base: u32,
    size: u16,
    descriptor: u16,
    available: u16,
    used: u16,
}

impl Driver {
    /// Brings the device up, with every queue at its largest.
    pub fn new(device: impl Device + 'static) -> Self {
        let ram = [(GuestAddress(0), MEMORY_SIZE as usize)];
        let interrupts = EventFd::new(EFD_NONBLOCK).unwrap();
        let mut driver = Self {
            memory: GuestMemoryMmap::from_ranges(&ram).unwrap(),
            transport: plug(device, &interrupts),
            interrupts,
            queues: Vec::new(),
        };
        let own_features = driver.read(VIRTIO_MMIO_DEVICE_FEATURES) & DEVICE_FEATURES;
        driver
            .write(VIRTIO_MMIO_DRIVER_FEATURES, own_features)
            .unwrap();
        driver.write(VIRTIO_MMIO_DRIVER_FEATURES_SEL, 1).unwrap();
        driver.write(VIRTIO_MMIO_DRIVER_FEATURES, 1).unwrap();
        for index in 0.. {
            driver.write(VIRTIO_MMIO_QUEUE_SEL, index).unwrap();
            let size = u16::try_from(driver.read(VIRTIO_MMIO_QUEUE_NUM_MAX)).unwrap();
            if size == 0 {
                break;
            }
            let base = index * AREA;
            driver.write(VIRTIO_MMIO_QUEUE_DESC_LOW, base).unwrap();
            driver
                .write(VIRTIO_MMIO_QUEUE_AVAIL_LOW, base + AVAILABLE)
                .unwrap();
            driver
                .write(VIRTIO_MMIO_QUEUE_USED_LOW, base + USED)
                .unwrap();
            driver.write(VIRTIO_MMIO_QUEUE_READY, 1).unwrap();
            driver.queues.push(Cursor {
                base,
                size,
                ..Cursor::default()
            });
        }
        driver.write(VIRTIO_MMIO_STATUS, RUNNING).unwrap();
        driver
    }

    /// Carries on behind a new transport, which is restored from the present one.
    pub fn move_to(&mut self, device: impl Device + 'static) {
        let mut input = reader_of(|out| out.put("it", &self.transport.save(&self.memory)));
        self.interrupts = EventFd::new(EFD_NONBLOCK).unwrap();
        self.transport = plug(device, &self.interrupts);
        self.transport.restore(input.get("it").unwrap()).unwrap();
    }

    pub fn read(&self, register: u32) -> u32 {
        let mut word = [0; 4];
        self.transport.read(register, &mut word);
        u32::from_le_bytes(word)
    }

    pub fn write(&self, register: u32, value: u32) -> Result<(), DeviceError> {
        self.transport.write(register, &value.to_le_bytes())
    }

    /// Where each queue's descriptors, available ring and used ring lie.
    pub fn tables(&self) -> Vec<[u32; 3]> {
        let tables = |queue: &Cursor| [0, AVAILABLE, USED].map(|offset| queue.base + offset);
        self.queues.iter().map(tables).collect()
    }

    pub fn worker(&self) -> Worker {
        Worker::new(self.transport.clone(), self.memory.clone())
    }

    /// Lets the device do one round of work.
    pub fn serve(&self) -> Result<(), DeviceError> {
        self.worker().round().map(drop)
    }

    /// Queues one request for the device to read, with a descriptor for each part.
    pub fn send(&mut self, queue: usize, parts: &[&[u8]]) {
        let head = self.queues[queue].descriptor;
        for (position, part) in parts.iter().enumerate() {
            let buffer = self.next_buffer(queue);
            self.memory.write_slice(part, GuestAddress(buffer)).unwrap();
            let flags = if position + 1 < parts.len() {
                VRING_DESC_F_NEXT
            } else {
                0
            };
            let next = self.following(queue);
            self.describe(queue, buffer, part.len().try_into().unwrap(), flags, next);
        }
        self.publish(queue, head);
    }

    /// Queues a buffer for the device to fill.
    pub fn lend(&mut self, queue: usize, length: u32) {
        let head = self.describe(
            queue,
            self.next_buffer(queue),
            length,
            VRING_DESC_F_WRITE,
            0,
        );
        self.publish(queue, head);
    }

    /// Has the first queue's device answer `request`, into `room` bytes that start as all ones.
    pub fn ask(&mut self, request: &[u8], room: u32) -> Result<Vec<u8>, DeviceError> {
        let question = self.next_buffer(0);
        self.memory
            .write_slice(request, GuestAddress(question))
            .unwrap();
        let next = self.following(0);
        let head = self.describe(
            0,
            question,
            request.len().try_into().unwrap(),
            VRING_DESC_F_NEXT,
            next,
        );
        let (answer, mut bytes) = (GuestAddress(self.next_buffer(0)), vec![0xff; room as usize]);
        self.memory.write_slice(&bytes, answer).unwrap();
        self.describe(0, answer.0, room, VRING_DESC_F_WRITE, 0);
        self.publish(0, head);
        self.serve()?;
        self.take(0).expect("the request was given back");
        self.memory.read_slice(&mut bytes, answer).unwrap();
        Ok(bytes)
    }

    /// Writes any descriptor at all, and returns its index.
    pub fn describe(
        &mut self,
        queue: usize,
        address: u64,
        length: u32,
        flags: u32,
        next: u16,
    ) -> u16 {
        let cursor = &mut self.queues[queue];
        let index = cursor.descriptor;
        let descriptor = Descriptor::new(address, length, flags.try_into().unwrap(), next);
        self.memory
            .write_obj(descriptor, at(cursor.base + 16 * u32::from(index)))
            .unwrap();
        cursor.descriptor = (index + 1) % cursor.size;
        index
    }

    pub fn publish(&mut self, queue: usize, head: u16) {
        let cursor = &mut self.queues[queue];
        let (ring, slot) = (
            cursor.base + AVAILABLE,
            u32::from(cursor.available % cursor.size),
        );
        cursor.available = cursor.available.wrapping_add(1);
        self.memory
            .write_obj(head, at(ring + 4 + 2 * slot))
            .unwrap();
        self.memory
            .write_obj(cursor.available, at(ring + 2))
            .unwrap();
    }

    /// What the device wrote into the next buffer that it gave back.
    pub fn take(&mut self, queue: usize) -> Option<Vec<u8>> {
        let cursor = &mut self.queues[queue];
        let (ring, slot) = (cursor.base + USED, u32::from(cursor.used % cursor.size));
        if self.memory.read_obj::<u16>(at(ring + 2)).unwrap() == cursor.used {
            return None;
        }
        cursor.used = cursor.used.wrapping_add(1);
        let [head, length]: [u32; 2] = self.memory.read_obj(at(ring + 4 + 8 * slot)).unwrap();
        let mut bytes = vec![0; length as usize];
        self.memory
            .read_slice(&mut bytes, at(cursor.base + BUFFERS + head * BUFFER_SIZE))
            .unwrap();
        Some(bytes)
    }

    /// The descriptor after the one that is written next.
    pub fn following(&self, queue: usize) -> u16 {
        (self.queues[queue].descriptor + 1) % self.queues[queue].size
    }

    pub fn next_buffer(&self, queue: usize) -> u64 {
        let cursor = &self.queues[queue];
        (cursor.base + BUFFERS + u32::from(cursor.descriptor) * BUFFER_SIZE).into()
    }
}

fn at(address: u32) -> GuestAddress {
    GuestAddress(address.into())
}
