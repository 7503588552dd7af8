//! virtio-net: frames go between a tap and guest memory unread, with their offload headers.
//! A snapshot has nothing to save here.

mod tap;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use virtio_bindings::virtio_ids::VIRTIO_ID_NET;
use virtio_bindings::virtio_net::{
    VIRTIO_NET_F_CSUM, VIRTIO_NET_F_GUEST_CSUM, VIRTIO_NET_F_GUEST_TSO4, VIRTIO_NET_F_GUEST_TSO6,
    VIRTIO_NET_F_HOST_TSO4, VIRTIO_NET_F_HOST_TSO6, VIRTIO_NET_F_MRG_RXBUF,
};

use super::virtio::{Buffers, Description, Device, Request, Ring};
use crate::error::DeviceError;
use tap::HEADER_SIZE;

const TO_GUEST: usize = 0;
const FROM_GUEST: usize = 1;
const FEATURES: u64 = 1 << VIRTIO_NET_F_CSUM
    | 1 << VIRTIO_NET_F_HOST_TSO4
    | 1 << VIRTIO_NET_F_HOST_TSO6
    | 1 << VIRTIO_NET_F_GUEST_CSUM
    | 1 << VIRTIO_NET_F_GUEST_TSO4
    | 1 << VIRTIO_NET_F_GUEST_TSO6
    | 1 << VIRTIO_NET_F_MRG_RXBUF;

/// Where the header says how many buffers the frame fills. The tap leaves that to us.
const BUFFER_COUNT: usize = 10;
/// The header, then 64 KiB with room for an IPv6 header, an Ethernet header and VLAN tags.
const MAX_FRAME: usize = HEADER_SIZE + (64 << 10) + 128;

pub struct Net {
    tap: OwnedFd,
    awaits_tap: bool,
    /// In both directions. The other frames come and go on any link, whether or not it is in use.
    unicast_frames: Cell<u64>,
}

impl Net {
    pub fn on_tap(tap: OwnedFd) -> io::Result<Self> {
        tap::configure(&tap)?;
        Ok(Self::new(tap))
    }

    /// For anything that carries one frame in each read and write.
    pub fn new(tap: OwnedFd) -> Self {
        Self {
            tap,
            awaits_tap: true,
            unicast_frames: Cell::new(0),
        }
    }

    fn count(&self, frame: &Buffers<'_>) {
        if frame.byte(HEADER_SIZE).is_some_and(|first| first & 1 == 0) {
            self.unicast_frames.update(|count| count.wrapping_add(1));
        }
    }

    fn transmit(&self, ring: &mut Ring<'_>) -> Result<(), DeviceError> {
        while let Some(Request { head, readable, .. }) = ring.pop_request()? {
            if (HEADER_SIZE..=MAX_FRAME).contains(&readable.size()) {
                self.count(&readable);
                // As on a wire, a frame that cannot be sent is lost.
                let _ = readable.write_to(self.tap.as_fd(), None);
            }
            ring.complete(head, 0)?;
        }
        Ok(())
    }

    /// Returns whether to wait for the tap, which is useless with no room for its next frame.
    fn receive<'a>(
        &self,
        ring: &mut Ring<'a>,
        spare: &mut VecDeque<Request<'a>>,
    ) -> Result<bool, DeviceError> {
        while let Some(room) = gather(ring, spare)? {
            match room.read_from(self.tap.as_fd(), None) {
                Ok(size @ HEADER_SIZE..=MAX_FRAME) => {
                    self.count(&room);
                    deliver(ring, spare, room, size)?;
                }
                // The interface has been deleted, and its descriptor would be ready for ever.
                Err(error) if error.raw_os_error() == Some(libc::EBADFD) => return Ok(false),
                Ok(0) => return Ok(false),
                // There is no frame, or one was lost.
                Ok(_) | Err(_) => return Ok(true),
            }
        }
        Ok(false)
    }
}

/// Finds room for more than the largest frame, since a tap cuts one short without saying so.
fn gather<'a>(
    ring: &mut Ring<'a>,
    spare: &mut VecDeque<Request<'a>>,
) -> Result<Option<Buffers<'a>>, DeviceError> {
    let (mut room, mut size, mut count) = (Buffers::default(), 0, 0);
    while size <= MAX_FRAME {
        if count == ring.size() {
            return Err(DeviceError::Protocol(
                "a full receive queue has no room for a frame",
            ));
        }
        if count == spare.len() {
            let Some(request) = ring.pop_request()? else {
                return Ok(None);
            };
            spare.push_back(request);
        }
        room.append(&spare[count].writable)?;
        size += spare[count].writable.size();
        count += 1;
    }
    Ok(Some(room))
}

/// Gives the guest the buffers that a frame of `size` bytes has filled, all at once.
fn deliver(
    ring: &mut Ring<'_>,
    spare: &mut VecDeque<Request<'_>>,
    mut frame: Buffers<'_>,
    mut size: usize,
) -> Result<(), DeviceError> {
    let mut count = 1u16;
    loop {
        let Request { head, writable, .. } = spare.pop_front().expect("the frame fitted");
        if size <= writable.size() {
            frame.take(BUFFER_COUNT)?;
            frame.put(&count.to_le_bytes())?;
            return ring.complete(head, size);
        }
        ring.complete_part(head, writable.size())?;
        size -= writable.size();
        count += 1;
    }
}

impl Device for Net {
    fn describe(&self) -> Description {
        Description {
            name: "net",
            id: VIRTIO_ID_NET,
            queue_sizes: &[256, 256],
            features: FEATURES,
        }
    }

    /// The guest is interrupted only when the round ends, so that a frame and its reply cost it one.
    fn serve(&mut self, rings: &mut [Ring<'_>]) -> Result<(), DeviceError> {
        self.transmit(&mut rings[FROM_GUEST])?;
        let mut spare = VecDeque::new();
        self.awaits_tap = self.receive(&mut rings[TO_GUEST], &mut spare)?;
        rings[TO_GUEST].put_back(spare.len());
        Ok(())
    }

    fn host_events(&self) -> Option<BorrowedFd<'_>> {
        Some(self.tap.as_fd())
    }

    fn traffic(&self, _: u32) -> u64 {
        self.unicast_frames.get()
    }

    fn awaits_host(&self) -> bool {
        self.awaits_tap
    }
}
