//! The loop that serves one device, so that none can hold up another or a vCPU.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use rustix::event::{PollFd, PollFlags, poll};
use vm_memory::GuestMemoryMmap;

use super::pool::Pool;
use super::transport::borrow;
use super::{Ring, Transport};
use crate::Error;
use crate::error::DeviceError;

pub struct Worker {
    transport: Arc<Transport>,
    memory: GuestMemoryMmap,
}

/// What there is to wait for after a round.
#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    Nothing,
    Driver,
    DriverOrHost,
}

impl Worker {
    pub fn new(transport: Arc<Transport>, memory: GuestMemoryMmap) -> Self {
        Self { transport, memory }
    }

    pub fn name(&self) -> &'static str {
        self.transport.name()
    }

    /// Returns after [`Transport::stop`], or when the device fails.
    pub fn run(self) -> Result<(), Error> {
        let outcome = match &self.transport.pooled {
            Some(pooled) => Pool::run(&self.transport, &self.memory, pooled),
            None => self.serve_until_stopped(),
        };
        outcome.map_err(|cause| self.transport.failure(cause))
    }

    fn serve_until_stopped(&self) -> Result<(), DeviceError> {
        loop {
            // Read first, so that one whole round follows the guest's last instruction.
            let stopping = self.transport.stopping.load(Ordering::Acquire);
            let next = self.round()?;
            if stopping {
                return self.transport.lock().device.finish();
            }
            if next != Next::Nothing {
                self.wait(next)?;
            }
        }
    }

    /// Serves the device once, without waiting.
    pub fn round(&self) -> Result<Next, DeviceError> {
        let guarded = &mut *self.transport.lock();
        if guarded.paused || !guarded.is_live() {
            return Ok(Next::Driver);
        }
        let queues = guarded.state.queues.iter_mut();
        let mut rings: Vec<_> = queues
            .map(|queue| Ring::new(&mut queue.0, &self.memory, &*self.transport.interrupt))
            .collect();
        guarded.device.serve(&mut rings)?;
        Ring::notify_all(&mut rings)?;
        Ok(if rings.iter().any(Ring::was_cut_short) {
            Next::Nothing
        } else if guarded.device.awaits_host() {
            Next::DriverOrHost
        } else {
            Next::Driver
        })
    }

    fn wait(&self, next: Next) -> io::Result<()> {
        let kick = borrow(&self.transport.kick);
        let mut sources = vec![PollFd::new(&kick, PollFlags::IN)];
        if next == Next::DriverOrHost {
            sources.extend(
                self.transport
                    .host_events
                    .iter()
                    .map(|fd| PollFd::new(fd, PollFlags::IN)),
            );
        }
        rustix::io::retry_on_intr(|| poll(&mut sources, None))?;
        if !sources[0].revents().is_empty() {
            self.transport.kick.read()?;
        }
        Ok(())
    }
}
