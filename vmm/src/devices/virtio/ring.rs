//! A device's view of one queue, for one round of work.

use virtio_queue::{DescriptorChain, Queue, QueueOwnedT, QueueT};
use vm_memory::GuestMemoryMmap;
use vmm_sys_util::eventfd::EventFd;

use super::DeviceError;

pub struct Ring<'a> {
    queue: &'a mut Queue,
    memory: &'a GuestMemoryMmap,
    interrupt: &'a EventFd,
    /// A guest can refill a queue for ever. This ends the round, so that other work gets its turn.
    budget: u16,
    has_news: bool,
}

impl<'a> Ring<'a> {
    pub fn new(queue: &'a mut Queue, memory: &'a GuestMemoryMmap, interrupt: &'a EventFd) -> Self {
        Self {
            budget: queue.size(),
            queue,
            memory,
            interrupt,
            has_news: false,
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

    /// Gives a request back, with the number of bytes written into it.
    pub fn complete(&mut self, head: u16, written: usize) -> Result<(), DeviceError> {
        let written = u32::try_from(written).expect("a chain holds less than 4 GiB");
        self.has_news = true;
        Ok(self.queue.add_used(self.memory, head, written)?)
    }

    /// Interrupts the guest if it wants to hear of what was completed. Each round ends with this.
    pub fn notify(&mut self) -> Result<(), DeviceError> {
        if std::mem::take(&mut self.has_news) && self.queue.needs_notification(self.memory)? {
            self.interrupt.write(1)?;
        }
        Ok(())
    }

    pub(super) fn was_cut_short(&self) -> bool {
        self.budget == 0
    }
}
