//! One stream between a socket in the guest and a socket on the host.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::num::Wrapping;
use std::os::fd::{AsRawFd, OwnedFd};

use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, Shutdown, recv, send, shutdown};
use virtio_queue::{Reader, Writer};

use super::packet::{
    Header, MAX_PAYLOAD, NO_MORE_OF_EITHER, NO_MORE_RECEIVING, NO_MORE_SENDING, Ports, op,
};
use super::state::{CAPACITY, ConnectionState, MAX_READ_AHEAD, Phase};
use crate::kept::KeptStream;

pub struct Connection {
    state: ConnectionState,
    socket: OwnedFd,
    /// Readiness is edge-triggered: these stay set until the socket says `EAGAIN`.
    may_read: bool,
    may_write: bool,
}

impl Connection {
    pub fn accept(socket: OwnedFd, request: &Header) -> Self {
        let state = ConnectionState {
            guest_capacity: request.buf_alloc,
            ..Default::default()
        };
        Self::reattach(socket, state)
    }

    /// Whichever directions had ended have ended for `socket` too.
    pub fn reattach(socket: OwnedFd, state: ConnectionState) -> Self {
        let connection = Self {
            state,
            socket,
            may_read: true,
            may_write: true,
        };
        let (guest, host) = (
            connection.state.guest_shutdown,
            connection.state.host_shutdown,
        );
        if guest & NO_MORE_RECEIVING != 0 || host & NO_MORE_SENDING != 0 {
            connection.refuse_input();
        }
        if host & NO_MORE_RECEIVING != 0 {
            let _ = shutdown(&connection.socket, Shutdown::Write);
        }
        connection.pass_on_end_of_input();
        connection
    }

    /// First takes in what the host has written, because its socket will not be in the image.
    pub fn save(&mut self) -> &ConnectionState {
        self.may_read = true;
        while self.state.guest_shutdown & NO_MORE_RECEIVING == 0
            && self.state.to_guest.len() + MAX_PAYLOAD <= MAX_READ_AHEAD
            && self.read_ahead()
        {}
        &self.state
    }

    pub fn kept(&self, ports: Ports) -> KeptStream {
        let state = &self.state;
        let takes_input = state.guest_shutdown & NO_MORE_RECEIVING == 0
            && state.host_shutdown & NO_MORE_SENDING == 0;
        KeptStream {
            descriptor: self.socket.as_raw_fd(),
            port: ports.host,
            guest_port: Some(ports.guest),
            awaits_input: takes_input && state.to_guest.is_empty(),
            has_work: self.sendable() > 0
                || self.reportable_shutdown() != state.host_shutdown_reported,
            awaits_room: !state.to_host.is_empty(),
        }
    }

    /// The bytes that have passed either way.
    pub fn traffic(&self) -> u64 {
        (self.state.sent + self.state.forwarded).0.into()
    }

    pub fn mark_ready(&mut self, readable: bool, writable: bool) {
        self.may_read |= readable;
        self.may_write |= writable;
    }

    pub fn is_orphaned(&self) -> bool {
        self.state.phase == Phase::Orphaned
    }

    pub fn is_finished(&self) -> bool {
        self.is_orphaned() && self.state.to_host.is_empty()
    }

    /// The guest has forgotten this connection.
    pub fn orphan(&mut self) {
        self.state.phase = Phase::Orphaned;
        self.guest_shuts_down(NO_MORE_OF_EITHER);
    }

    /// Takes a packet from the guest. One that breaks the protocol closes the connection.
    pub fn receive(&mut self, header: &Header, payload: &mut Reader<'_>) {
        self.state.guest_capacity = header.buf_alloc;
        self.state.guest_consumed = Wrapping(header.fwd_cnt);
        match header.op {
            op::DATA if self.has_room_for(header.len as usize, payload) => {
                let mut bytes = vec![0; header.len as usize];
                payload
                    .read_exact(&mut bytes)
                    .expect("the length was checked");
                append(&mut self.state.to_host, bytes);
                self.flush();
            }
            op::CREDIT_UPDATE => {}
            op::CREDIT_REQUEST => self.state.credit_requested = true,
            op::SHUTDOWN => self.guest_shuts_down(header.flags & NO_MORE_OF_EITHER),
            op::RESET => self.orphan(),
            _ => self.guest_shuts_down(NO_MORE_OF_EITHER),
        }
    }

    fn has_room_for(&self, length: usize, payload: &Reader<'_>) -> bool {
        self.state.guest_shutdown & NO_MORE_SENDING == 0
            && length <= MAX_PAYLOAD.min(payload.available_bytes())
            && length + self.state.to_host.len() <= CAPACITY as usize
    }

    fn guest_shuts_down(&mut self, flags: u32) {
        let new = flags & !self.state.guest_shutdown;
        self.state.guest_shutdown |= flags;
        if new & NO_MORE_RECEIVING != 0 {
            self.state.to_guest = VecDeque::new();
            self.refuse_input();
        }
        if new & NO_MORE_SENDING != 0 {
            self.pass_on_end_of_input();
        }
    }

    fn refuse_input(&self) {
        let _ = shutdown(&self.socket, Shutdown::Read);
        // Closing a socket with unread data gives its peer ECONNRESET in place of end-of-file.
        let mut unwanted = [0; 4096];
        while matches!(
            recv(&self.socket, &mut unwanted, RecvFlags::DONTWAIT),
            Ok((1.., _))
        ) {}
    }

    fn pass_on_end_of_input(&self) {
        if self.state.guest_shutdown & NO_MORE_SENDING != 0 && self.state.to_host.is_empty() {
            let _ = shutdown(&self.socket, Shutdown::Write);
        }
    }

    /// Writes to the host as much as it takes without waiting.
    pub fn flush(&mut self) {
        while self.may_write && !self.state.to_host.is_empty() {
            let state = &mut self.state;
            let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
            let done = match send(&self.socket, state.to_host.as_slices().0, flags) {
                Ok(written) => written,
                Err(Errno::AGAIN) => {
                    self.may_write = false;
                    return;
                }
                // The guest hears of a closed reader only now, after it has written. Told of both
                // directions before its `connect` has returned, Linux would fail that call.
                Err(_) => {
                    state.host_shutdown |= NO_MORE_RECEIVING;
                    state.to_host.len()
                }
            };
            consume(&mut state.to_host, done);
            state.forwarded += count(done);
            self.pass_on_end_of_input();
        }
    }

    /// Reads one buffer from the host. Returns whether there may be more.
    fn read_ahead(&mut self) -> bool {
        let state = &mut self.state;
        if !self.may_read || state.host_shutdown & NO_MORE_SENDING != 0 {
            return false;
        }
        let mut bytes = Vec::with_capacity(MAX_PAYLOAD);
        match recv(
            &self.socket,
            spare_capacity(&mut bytes),
            RecvFlags::DONTWAIT,
        ) {
            Ok((1.., _)) => append(&mut state.to_guest, bytes),
            Err(Errno::AGAIN) => self.may_read = false,
            Ok(_) | Err(_) => state.host_shutdown |= NO_MORE_SENDING,
        }
        self.may_read
    }

    /// The kind of packet that the guest should get next, if any.
    pub fn next_op(&mut self) -> Option<u16> {
        match self.state.phase {
            Phase::Accepted => return Some(op::RESPONSE),
            Phase::Orphaned => return None,
            Phase::Open => {}
        }
        if self.state.guest_shutdown == NO_MORE_OF_EITHER {
            // The reset acknowledges a close, so it waits until the host has every byte.
            return self.state.to_host.is_empty().then_some(op::RESET);
        }
        if self.state.guest_shutdown & NO_MORE_RECEIVING == 0 && self.state.to_guest.is_empty() {
            self.read_ahead();
        }
        if self.sendable() > 0 {
            Some(op::DATA)
        } else if self.reportable_shutdown() != self.state.host_shutdown_reported {
            Some(op::SHUTDOWN)
        } else {
            self.owes_credit().then_some(op::CREDIT_UPDATE)
        }
    }

    /// The end of the host's data comes after the last of it.
    fn reportable_shutdown(&self) -> u32 {
        if self.state.to_guest.is_empty() {
            self.state.host_shutdown
        } else {
            self.state.host_shutdown & !NO_MORE_SENDING
        }
    }

    fn sendable(&self) -> usize {
        let in_flight = (self.state.sent - self.state.guest_consumed).0;
        self.state
            .to_guest
            .len()
            .min(self.state.guest_capacity.saturating_sub(in_flight) as usize)
    }

    /// Small amounts ride on other packets. Linux caps its window at its own buffer's size.
    fn owes_credit(&self) -> bool {
        let unreported = (self.state.forwarded - self.state.forwarded_reported).0;
        self.state.credit_requested || unreported > CAPACITY.min(self.state.guest_capacity) / 4
    }

    /// Makes the packet that [`Self::next_op`] named: writes its payload, and returns its header.
    pub fn emit(&mut self, ports: Ports, op: u16, payload: &mut Writer<'_>) -> io::Result<Header> {
        let mut header = Header::to_guest(ports, op);
        match op {
            op::RESPONSE => self.state.phase = Phase::Open,
            op::RESET => self.state.phase = Phase::Orphaned,
            op::SHUTDOWN => {
                header.flags = self.reportable_shutdown();
                self.state.host_shutdown_reported = header.flags;
            }
            op::DATA => {
                let sendable = self.sendable();
                let written = payload.write(&self.state.to_guest.make_contiguous()[..sendable])?;
                consume(&mut self.state.to_guest, written);
                header.len = count(written);
                self.state.sent += count(written);
            }
            _ => {}
        }
        (header.buf_alloc, header.fwd_cnt) = (CAPACITY, self.state.forwarded.0);
        self.state.forwarded_reported = self.state.forwarded;
        self.state.credit_requested = false;
        Ok(header)
    }
}

fn append(buffer: &mut VecDeque<u8>, bytes: Vec<u8>) {
    if buffer.is_empty() {
        *buffer = bytes.into();
    } else {
        buffer.extend(&bytes);
    }
}

/// Drops bytes from the front, and frees the buffer with the last, so idle connections cost nothing.
fn consume(buffer: &mut VecDeque<u8>, length: usize) {
    buffer.drain(..length);
    if buffer.is_empty() {
        *buffer = VecDeque::new();
    }
}

fn count(length: usize) -> u32 {
    u32::try_from(length).expect("buffers are bounded")
}
