//! A scripted guest, for tests.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use vm_memory::ByteValued;

pub use super::packet::{Header, MAX_PAYLOAD, op};

use super::packet::{GUEST_CID, HOST_CID, Ports};
use super::state::CAPACITY;
use super::{FROM_GUEST, Offers, TO_GUEST, Vsock};
use crate::devices::virtio::Device;
use crate::rig::{Driver, reader_of};

pub const GUEST_PORT: u32 = 5000;
const RECEIVE_BUFFERS: usize = 64;
pub const RECEIVE_BUFFER_SIZE: u32 = 4096;

pub struct Guest {
    pub driver: Driver,
    pub offers: Offers,
    host_events: std::os::fd::OwnedFd,
    /// The credit that goes into each header.
    pub capacity: u32,
    pub consumed: u32,
}

pub struct Packet {
    pub header: Header,
    pub payload: Vec<u8>,
}

impl Guest {
    #[expect(clippy::new_without_default, reason = "it opens sockets")]
    pub fn new() -> Self {
        let mut guest = Self::without_buffers();
        (0..RECEIVE_BUFFERS).for_each(|_| guest.lend(RECEIVE_BUFFER_SIZE));
        guest
    }

    pub fn without_buffers() -> Self {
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

    pub fn lend(&mut self, size: u32) {
        self.driver.lend(TO_GUEST, size);
    }

    pub fn offer(&self, port: u32) -> UnixStream {
        let stream = self.offers.offer(port).unwrap();
        stream
            .set_read_timeout(Some(Duration::from_secs(10)))
            .unwrap();
        stream
    }

    /// Opens a connection, and returns the host's end.
    pub fn connect(&mut self, port: u32) -> UnixStream {
        let stream = self.offer(port);
        self.send(self.header(port, op::REQUEST), &[]);
        assert_eq!(self.receive_ops(), [op::RESPONSE]);
        stream
    }

    pub fn header(&self, port: u32, op: u16) -> Header {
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
    pub fn send(&mut self, header: Header, payload: &[u8]) {
        let (front, back) = payload.split_at(payload.len() / 2);
        self.driver
            .send(FROM_GUEST, &[header.as_slice(), front, back]);
        self.driver.serve().unwrap();
    }

    pub fn write(&mut self, port: u32, bytes: &[u8]) {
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

    pub fn shut_down(&mut self, port: u32, flags: u32) {
        self.send(
            Header {
                flags,
                ..self.header(port, op::SHUTDOWN)
            },
            &[],
        );
    }

    /// Everything that the device has to say for now.
    pub fn receive(&mut self) -> Vec<Packet> {
        let mut packets = Vec::new();
        loop {
            self.driver.serve().unwrap();
            let before = packets.len();
            while let Some(mut bytes) = self.driver.take(TO_GUEST) {
                let payload = bytes.split_off(size_of::<Header>());
                let header = *Header::from_slice(&bytes).unwrap();
                assert_eq!(header.len as usize, payload.len());
                packets.push(Packet { header, payload });
                self.lend(RECEIVE_BUFFER_SIZE);
            }
            if packets.len() == before {
                return packets;
            }
        }
    }

    pub fn receive_ops(&mut self) -> Vec<u16> {
        self.receive()
            .iter()
            .map(|packet| packet.header.op)
            .collect()
    }

    /// Whether the device's thread would go to sleep now.
    pub fn device_is_idle(&self) -> bool {
        let mut events = [PollFd::new(&self.host_events, PollFlags::IN)];
        poll(&mut events, Some(&Timespec::default())).unwrap() == 0
    }

    /// Reads the host's end until end-of-file, serving the device meanwhile.
    pub fn drain(&self, mut host: &UnixStream) -> Vec<u8> {
        let (mut all, mut chunk) = (Vec::new(), [0; 8192]);
        loop {
            self.driver.serve().unwrap();
            match host.read(&mut chunk).unwrap() {
                0 => return all,
                length => all.extend(&chunk[..length]),
            }
        }
    }

    /// Moves the guest to a restored device, and returns the streams offered for `ports`.
    pub fn move_house<const N: usize>(&mut self, ports: [u32; N]) -> [UnixStream; N] {
        let mut input =
            reader_of(|out| self.driver.transport.with_device(|device| device.save(out)));
        let inbox;
        (self.offers, inbox) = Offers::pair().unwrap();
        let streams = ports.map(|port| self.offer(port));
        let mut device = Vsock::new(inbox).unwrap();
        device.restore(&mut input).unwrap();
        self.driver.move_to(device);
        streams
    }
}
