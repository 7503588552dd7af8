//! The device between a scripted guest and real host sockets.

mod hostile;
mod offers;
mod snapshots;
mod streams;

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use vm_memory::ByteValued;

use super::connection::CAPACITY;
use super::packet::*;
use super::{FROM_GUEST, Offers, TO_GUEST, Vsock};
use crate::devices::test_driver::Driver;
use crate::devices::virtio::Device;

const GUEST_PORT: u32 = 5000;
const RECEIVE_BUFFERS: usize = 64;
const RECEIVE_BUFFER_SIZE: u32 = 4096;

struct Guest {
    driver: Driver,
    offers: Offers,
    host_events: std::os::fd::OwnedFd,
    /// The credit that goes into each header.
    capacity: u32,
    consumed: u32,
}

struct Packet {
    header: Header,
    payload: Vec<u8>,
}

impl Guest {
    fn new() -> Self {
        let mut guest = Self::without_buffers();
        (0..RECEIVE_BUFFERS).for_each(|_| guest.driver.lend(TO_GUEST, RECEIVE_BUFFER_SIZE));
        guest
    }

    fn without_buffers() -> Self {
        let (offers, inbox) = Offers::pair().unwrap();
        let device = Vsock::new(inbox).unwrap();
        let host_events = device.host_events().unwrap().try_clone_to_owned().unwrap();
        Self {
            driver: Driver::new(device),
            offers,
            host_events,
            capacity: CAPACITY,
            consumed: 0,
        }
    }

    fn offer(&self, port: u32) -> UnixStream {
        let stream = self.offers.offer(port).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(10)))
            .unwrap();
        stream
    }

    /// Opens a connection, and returns the host's end.
    fn connect(&mut self, port: u32) -> UnixStream {
        let stream = self.offer(port);
        self.send(self.header(port, op::REQUEST), &[]);
        assert_eq!(self.receive_ops(), [op::RESPONSE]);
        stream
    }

    fn header(&self, port: u32, op: u16) -> Header {
        Header {
            src_cid: GUEST_CID.into(),
            dst_cid: HOST_CID.into(),
            buf_alloc: self.capacity,
            fwd_cnt: self.consumed,
            ..Header::to_guest(
                Ports {
                    host: GUEST_PORT,
                    guest: port,
                },
                op,
            )
        }
    }

    /// Sends the payload in two descriptors, as Linux does with a large one.
    fn send(&mut self, header: Header, payload: &[u8]) {
        let (front, back) = payload.split_at(payload.len() / 2);
        self.driver
            .send(FROM_GUEST, &[header.as_slice(), front, back]);
        self.driver.serve().unwrap();
    }

    fn write(&mut self, port: u32, bytes: &[u8]) {
        for chunk in bytes.chunks(MAX_PAYLOAD) {
            let len = chunk.len().try_into().unwrap();
            self.send(
                Header {
                    len,
                    ..self.header(port, op::DATA)
                },
                chunk,
            );
        }
    }

    fn shut_down(&mut self, port: u32, flags: u32) {
        self.send(
            Header {
                flags,
                ..self.header(port, op::SHUTDOWN)
            },
            &[],
        );
    }

    /// Everything that the device has to say for now.
    fn receive(&mut self) -> Vec<Packet> {
        let mut packets = Vec::new();
        loop {
            self.driver.serve().unwrap();
            let before = packets.len();
            while let Some(mut bytes) = self.driver.take(TO_GUEST) {
                let payload = bytes.split_off(size_of::<Header>());
                let header = *Header::from_slice(&bytes).unwrap();
                assert_eq!(header.len as usize, payload.len());
                packets.push(Packet { header, payload });
                self.driver.lend(TO_GUEST, RECEIVE_BUFFER_SIZE);
            }
            if packets.len() == before {
                return packets;
            }
        }
    }

    fn receive_ops(&mut self) -> Vec<u16> {
        self.receive()
            .iter()
            .map(|packet| packet.header.op)
            .collect()
    }

    /// Whether the device's thread would go to sleep now.
    fn device_is_idle(&self) -> bool {
        let mut events = [PollFd::new(&self.host_events, PollFlags::IN)];
        poll(&mut events, Some(&Timespec::default())).unwrap() == 0
    }

    /// Reads the host's end until end-of-file, serving the device meanwhile.
    fn drain(&self, mut host: &UnixStream) -> Vec<u8> {
        let (mut all, mut chunk) = (Vec::new(), [0; 8192]);
        loop {
            self.driver.serve().unwrap();
            match host.read(&mut chunk).unwrap() {
                0 => return all,
                length => all.extend(&chunk[..length]),
            }
        }
    }
}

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
