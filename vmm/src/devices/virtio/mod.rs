//! What all virtio devices share: the MMIO transport, the queues and the threads that serve them.

mod buffers;
mod interrupt;
mod pool;
mod pooled;
mod ring;
mod snapshot;
mod state;
#[cfg(test)]
mod tests;
mod transport;
mod worker;

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use virtio_queue::DescriptorChain;
use vm_memory::GuestMemoryMmap;

pub use buffers::{Buffers, Request};
pub use interrupt::{Interrupt, IrqLine};
pub use ring::Ring;
pub use snapshot::SavedTransport;
pub use transport::Transport;
#[cfg(test)]
pub use worker::Next;
pub use worker::Worker;

use crate::Error;
use crate::error::DeviceError;
use crate::image::{Reader, Writer};
use crate::kept::Kept;

/// The facts about a device that never change.
pub struct Description {
    pub name: &'static str,
    pub id: u32,
    pub queue_sizes: &'static [u16],
    /// The device's own feature bits. The guest kernel is ours, so a driver must take them all.
    pub features: u64,
}

/// Carries out requests on several threads at once.
pub trait Handler: Send + Sync {
    /// Returns the number of bytes written.
    fn handle(
        &self,
        memory: &GuestMemoryMmap,
        chain: DescriptorChain<&GuestMemoryMmap>,
    ) -> Result<usize, DeviceError>;

    /// False for a queue whose requests nobody waits for.
    fn is_urgent(&self, queue: usize) -> bool;

    /// While it is suspended, no request waits for something to happen.
    fn set_suspended(&self, is_suspended: bool);
}

/// The behaviour behind a [`Transport`].
pub trait Device: Send {
    fn describe(&self) -> Description;

    /// The configuration space as it is now.
    fn config(&self) -> Vec<u8> {
        Vec::new()
    }

    /// The driver wrote to the configuration space.
    fn write_config(&mut self, _offset: u32, _data: &[u8]) {}

    /// Does whatever work is ready, without waiting for more. There is a ring for each queue.
    fn serve(&mut self, _rings: &mut [Ring<'_>]) -> Result<(), DeviceError> {
        Ok(())
    }

    /// In place of [`Device::serve`], for requests that may wait and must not hold up each other.
    fn handler(&self) -> Option<Arc<dyn Handler>> {
        None
    }

    /// A descriptor that is readable when the host has work for [`Device::serve`].
    fn host_events(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    /// False while the device could do nothing about [`Device::host_events`].
    fn awaits_host(&self) -> bool {
        true
    }

    /// The driver has forgotten everything.
    fn reset(&mut self) {}

    /// Writes what [`Device::restore`] reads.
    fn save(&mut self, _out: &mut Writer<'_>) -> io::Result<()> {
        Ok(())
    }

    /// Makes a new device carry on from a saved one.
    fn restore(&mut self, _input: &mut Reader) -> Result<(), Error> {
        Ok(())
    }

    /// A number that changes with each thing that passes between the guest and a peer, other than
    /// on the host's vsock port `quiet_port`.
    fn traffic(&self, _quiet_port: u32) -> u64 {
        0
    }

    /// Lets another guest take this paused one's place, and lists what that one will need.
    fn give_way(&mut self, _kept: &mut Kept) -> io::Result<()> {
        Ok(())
    }

    /// Undoes [`Device::give_way`].
    fn take_back(&mut self) -> io::Result<()> {
        Ok(())
    }

    /// The guest has stopped: hand the host whatever is still on its way there.
    fn finish(&mut self) -> Result<(), DeviceError> {
        Ok(())
    }
}
