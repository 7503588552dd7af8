//! A device's view of one queue, for one round of work.

use std::sync::atomic::{Ordering, fence};

use virtio_queue::{DescriptorChain, Queue, QueueOwnedT, QueueT};
use vm_memory::{Bytes, GuestAddress, GuestMemoryMmap};

use super::{Interrupt, Request};
use crate::error::DeviceError;

/// Both rings start with their flags and their index.
const RING_HEADER: u64 = 4;
const AVAILABLE_ENTRY: u64 = 2;
const USED_ENTRY: u64 = 8;

pub struct Ring<'a> {
    queue: &'a mut Queue,
    memory: &'a GuestMemoryMmap,
    interrupt: &'a dyn Interrupt,
    /// A guest can refill a queue for ever. This ends the round, so that other work gets its turn.
    budget: u16,
    /// The used index when the guest was last considered for an interrupt.
    announced: u16,
}

impl<'a> Ring<'a> {
    pub fn new(
        queue: &'a mut Queue,
        memory: &'a GuestMemoryMmap,
        interrupt: &'a dyn Interrupt,
    ) -> Self {
        Self {
            budget: queue.size(),
            announced: queue.next_used(),
            queue,
            memory,
            interrupt,
        }
    }

    pub fn memory(&self) -> &'a GuestMemoryMmap {
        self.memory
    }

    /// The guest's next request. After `None`, there will be another round when there is one.
    pub fn pop(&mut self) -> Result<Option<DescriptorChain<&'a GuestMemoryMmap>>, DeviceError> {
        if self.budget == 0 || !self.queue.ready() {
            return Ok(None);
        }
        let mut chain = self.queue.iter(self.memory)?.next();
        // The guest does not notify for a request that it added before we asked it to.
        if chain.is_none() && self.queue.enable_notification(self.memory)? {
            chain = self.queue.iter(self.memory)?.next();
        }
        self.budget -= u16::from(chain.is_some());
        Ok(chain)
    }

    /// As [`Ring::pop`], with the buffers found and checked.
    pub fn pop_request(&mut self) -> Result<Option<Request<'a>>, DeviceError> {
        let memory = self.memory;
        self.pop()?
            .map(|chain| Request::new(memory, chain))
            .transpose()
    }

    /// Leaves the latest `count` requests for a later round.
    pub fn put_back(&mut self, count: usize) {
        (0..count).for_each(|_| self.queue.go_to_previous_position());
        // A round that used none of a full queue is no reason for another.
        if count == self.size() {
            self.budget = self.queue.size();
        }
    }

    pub fn size(&self) -> usize {
        self.queue.size().into()
    }

    /// Gives a request back, with the number of bytes written into it.
    pub fn complete(&mut self, head: u16, written: usize) -> Result<(), DeviceError> {
        Ok(self.queue.add_used(self.memory, head, length(written))?)
    }

    /// As [`Ring::complete`], but the guest sees it only together with the next one.
    pub fn complete_part(&mut self, head: u16, written: usize) -> Result<(), DeviceError> {
        if head >= self.queue.size() {
            return Err(virtio_queue::Error::InvalidDescriptorIndex.into());
        }
        let index = self.queue.next_used();
        let slot = u64::from(index % self.queue.size());
        let entry = within(self.queue.used_ring(), slot * USED_ENTRY)?;
        self.memory
            .write_obj([head.into(), length(written)], entry)?;
        self.queue.set_next_used(index.wrapping_add(1));
        Ok(())
    }

    /// Interrupts the guest if it wants to hear of what was completed.
    pub fn notify(&mut self) -> Result<(), DeviceError> {
        Self::notify_all(std::slice::from_mut(self))
    }

    /// Each round ends with this. A device's queues share a line, so one interrupt serves them all.
    pub(super) fn notify_all(rings: &mut [Self]) -> Result<(), DeviceError> {
        let mut line = None;
        for ring in rings {
            let used = ring.queue.next_used();
            let news = used.wrapping_sub(std::mem::replace(&mut ring.announced, used));
            if news > 0 && ring.is_awaited(news)? {
                line = Some(ring.interrupt);
            }
        }
        Ok(line.map_or(Ok(()), Interrupt::raise)?)
    }

    /// Whether the guest asked to hear of one of the latest `news` entries. The queue's own answer
    /// would miss those of [`Ring::complete_part`].
    fn is_awaited(&self, news: u16) -> Result<bool, DeviceError> {
        if !self.queue.event_idx_enabled() {
            return Ok(true);
        }
        // The guest writes its wish and then reads our index, so we must do the reverse.
        fence(Ordering::SeqCst);
        let awaited = awaited(self.queue, self.memory)?;
        Ok(self.queue.next_used().wrapping_sub(awaited).wrapping_sub(1) < news)
    }

    pub(super) fn was_cut_short(&self) -> bool {
        self.budget == 0
    }
}

/// The used entry that the driver next wants to hear of.
fn awaited(queue: &Queue, memory: &GuestMemoryMmap) -> Result<u16, DeviceError> {
    let entries = u64::from(queue.size()) * AVAILABLE_ENTRY;
    Ok(memory.load(within(queue.avail_ring(), entries)?, Ordering::Relaxed)?)
}

/// False if the driver is certain to have seen all that was completed.
pub(super) fn has_news(queue: &Queue, memory: &GuestMemoryMmap) -> bool {
    let is_up_to_date = || awaited(queue, memory).is_ok_and(|entry| entry == queue.next_used());
    queue.ready() && !(queue.event_idx_enabled() && is_up_to_date())
}

fn length(written: usize) -> u32 {
    u32::try_from(written).expect("a chain holds less than 4 GiB")
}

fn within(ring: u64, offset: u64) -> Result<GuestAddress, virtio_queue::Error> {
    let address = ring.checked_add(RING_HEADER + offset);
    address
        .map(GuestAddress)
        .ok_or(virtio_queue::Error::AddressOverflow)
}
