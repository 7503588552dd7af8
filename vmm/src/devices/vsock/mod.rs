//! virtio-vsock: streams that the guest opens, to sockets that the host has offered.

mod connection;
mod offers;
mod packet;
#[cfg(any(test, feature = "rig"))]
pub mod rig;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::mem::MaybeUninit;
use std::ops::Bound::{Excluded, Unbounded};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::event::Timespec;
use rustix::event::epoll::{self, EventData, EventFlags};
use rustix::io::Errno;
use virtio_bindings::virtio_ids::VIRTIO_ID_VSOCK;
use virtio_queue::{Reader, Writer};

pub use self::offers::Offers;

use self::connection::Connection;
use self::offers::Inbox;
use self::packet::{GUEST_CID, Header, Ports, op};
use self::state::VsockState;
use super::virtio::{Description, Device, Ring};
use crate::error::DeviceError;
use crate::kept::Kept;
use crate::{Error, image};

const TO_GUEST: usize = 0;
const FROM_GUEST: usize = 1;
/// The third queue is for events, of which there are none.
const QUEUE_SIZES: &[u16] = &[128, 128, 8];

const MAX_CONNECTIONS: usize = 1024;
/// A guest that causes more refusals than it collects goes without the rest.
const MAX_REFUSALS: usize = 256;
/// How long a host reader may stall, after the guest has stopped, before it loses the rest.
const LINGER: Timespec = Timespec {
    tv_sec: 2,
    tv_nsec: 0,
};

pub struct Vsock {
    state: VsockState,
    connections: BTreeMap<Ports, Connection>,
    inbox: Inbox,
    /// The sockets of a suspended guest's connections, until those are restored.
    kept: BTreeMap<Ports, OwnedFd>,
    /// Watches every connection under its ports, and the inbox under [`INBOX`].
    epoll: OwnedFd,
}

/// Both ports are `VMADDR_PORT_ANY`, which no socket can have.
const INBOX: Ports = Ports {
    host: u32::MAX,
    guest: u32::MAX,
};

impl Vsock {
    pub fn new(offers: OwnedFd) -> io::Result<Self> {
        let epoll = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        epoll::add(
            &epoll,
            &offers,
            EventData::new_u64(INBOX.into()),
            EventFlags::IN | EventFlags::ET,
        )?;
        Ok(Self {
            state: VsockState::default(),
            connections: BTreeMap::new(),
            inbox: Inbox::new(offers),
            kept: BTreeMap::new(),
            epoll,
        })
    }

    /// Acts on the host's sockets. Returns false if none became ready in time.
    fn poll_host(&mut self, timeout: &Timespec) -> io::Result<bool> {
        let mut space = [MaybeUninit::uninit(); 64];
        let events = match epoll::wait(&self.epoll, &mut space, Some(timeout)) {
            Err(Errno::INTR) => return Ok(true),
            result => result?.0,
        };
        for &epoll::Event { flags, data, .. } in events.iter() {
            let ports = Ports::from(data.u64());
            if ports == INBOX {
                self.inbox.collect()?;
            } else if let Some(connection) = self.connections.get_mut(&ports) {
                let is = |ready| flags.intersects(ready | EventFlags::HUP | EventFlags::ERR);
                connection.mark_ready(is(EventFlags::IN), is(EventFlags::OUT));
                connection.flush();
            }
        }
        Ok(!events.is_empty())
    }

    fn take_from_guest(&mut self, ring: &mut Ring<'_>) -> Result<(), DeviceError> {
        while let Some(chain) = ring.pop()? {
            let head = chain.head_index();
            let mut packet = chain.reader(ring.memory())?;
            // A copy, so that the guest cannot change a field once it has been checked.
            let header: Header = packet
                .read_obj()
                .map_err(|_| DeviceError::Protocol("a packet has no header"))?;
            if header.is_from_guest_to_host() {
                self.route(&header, &mut packet)?;
            }
            ring.complete(head, 0)?;
        }
        Ok(())
    }

    fn route(&mut self, header: &Header, payload: &mut Reader<'_>) -> io::Result<()> {
        let ports = header.ports();
        let taken = match self.connections.get_mut(&ports) {
            _ if !header.is_stream() => false,
            Some(connection) if !connection.is_orphaned() => {
                connection.receive(header, payload);
                true
            }
            None if header.op == op::REQUEST => self.accept(header)?,
            _ => false,
        };
        if !taken && header.op != op::RESET && self.state.refusals.len() < MAX_REFUSALS {
            self.state.refusals.push_back(ports);
        }
        Ok(())
    }

    fn accept(&mut self, request: &Header) -> io::Result<bool> {
        let ports = request.ports();
        let Some(socket) = self.inbox.claim(ports.host)? else {
            return Ok(false);
        };
        if self.connections.len() == MAX_CONNECTIONS || ports == INBOX {
            return Ok(false);
        }
        self.watch(ports, &socket)?;
        self.connections
            .insert(ports, Connection::accept(socket, request));
        Ok(true)
    }

    fn watch(&self, ports: Ports, socket: &OwnedFd) -> io::Result<()> {
        let interest = EventFlags::IN | EventFlags::OUT | EventFlags::ET;
        let key = EventData::new_u64(ports.into());
        Ok(epoll::add(&self.epoll, socket, key, interest)?)
    }

    /// Gives each connection one packet in turn, so that a bulk transfer cannot starve the rest.
    fn give_to_guest(&mut self, ring: &mut Ring<'_>) -> Result<(), DeviceError> {
        while let Some(&ports) = self.state.refusals.front() {
            if !deliver(ring, |_| Ok(Header::to_guest(ports, op::RESET)))? {
                return Ok(());
            }
            self.state.refusals.pop_front();
        }
        let last = self.state.last_served;
        let in_turn = self
            .connections
            .range((Excluded(last), Unbounded))
            .chain(self.connections.range(..=last));
        let mut waiting: VecDeque<Ports> = in_turn.map(|(&ports, _)| ports).collect();
        while let Some(ports) = waiting.pop_front() {
            let connection = self
                .connections
                .get_mut(&ports)
                .expect("none is removed here");
            let Some(op) = connection.next_op() else {
                continue;
            };
            if !deliver(ring, |payload| connection.emit(ports, op, payload))? {
                break;
            }
            self.state.last_served = ports;
            waiting.push_back(ports);
        }
        Ok(())
    }

    fn close_finished(&mut self) {
        self.connections
            .retain(|_, connection| !connection.is_finished());
    }
}

/// Fills one of the guest's buffers with a packet. Returns false if it has none to spare.
fn deliver(
    ring: &mut Ring<'_>,
    make: impl FnOnce(&mut Writer<'_>) -> io::Result<Header>,
) -> Result<bool, DeviceError> {
    let Some(chain) = ring.pop()? else {
        return Ok(false);
    };
    let head = chain.head_index();
    let mut buffer = chain.writer(ring.memory())?;
    if buffer.available_bytes() <= size_of::<Header>() {
        return Err(DeviceError::Protocol(
            "a receive buffer has no room for data",
        ));
    }
    let mut payload = buffer.split_at(size_of::<Header>())?;
    buffer.write_obj(make(&mut payload)?)?;
    ring.complete(head, size_of::<Header>() + payload.bytes_written())?;
    Ok(true)
}

impl Device for Vsock {
    fn describe(&self) -> Description {
        Description {
            name: "vsock",
            id: VIRTIO_ID_VSOCK,
            queue_sizes: QUEUE_SIZES,
            features: 0,
        }
    }

    fn config(&self) -> Vec<u8> {
        u64::from(GUEST_CID).to_le_bytes().to_vec()
    }

    fn serve(&mut self, rings: &mut [Ring<'_>]) -> Result<(), DeviceError> {
        self.poll_host(&Timespec::default())?;
        self.take_from_guest(&mut rings[FROM_GUEST])?;
        self.give_to_guest(&mut rings[TO_GUEST])?;
        self.close_finished();
        Ok(())
    }

    fn host_events(&self) -> Option<BorrowedFd<'_>> {
        Some(self.epoll.as_fd())
    }

    fn reset(&mut self) {
        self.state = VsockState::default();
        self.connections.values_mut().for_each(Connection::orphan);
        self.close_finished();
    }

    fn save(&mut self, out: &mut image::Writer<'_>) -> io::Result<()> {
        self.save_connections(out)
    }

    fn restore(&mut self, input: &mut image::Reader) -> Result<(), Error> {
        self.restore_connections(input)
    }

    fn traffic(&self, quiet_port: u32) -> u64 {
        let others = (self.connections.iter()).filter(|(ports, _)| ports.host != quiet_port);
        others.map(|(_, connection)| connection.traffic()).sum()
    }

    fn give_way(&mut self, kept: &mut Kept) -> io::Result<()> {
        self.list_sockets(kept)
    }

    fn finish(&mut self) -> Result<(), DeviceError> {
        self.reset();
        while !self.connections.is_empty() && self.poll_host(&LINGER)? {
            self.close_finished();
        }
        Ok(())
    }
}
