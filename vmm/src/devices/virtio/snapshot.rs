//! Pauses, saves and restores a transport.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use virtio_queue::QueueT;
use vm_memory::GuestMemoryMmap;

use super::state::TransportState;
use super::transport::Guarded;
use super::{Device, Transport, ring};
use crate::Error;
use crate::error::During;
use crate::image::damaged;

/// Less than the controller waits for an answer.
const PAUSE_LIMIT: Duration = Duration::from_secs(20);

/// It has no pending notification, because a worker starts with a look at every queue.
#[derive(Serialize, Deserialize)]
pub struct SavedTransport {
    state: TransportState,
    config_changed: bool,
    /// The driver has not dealt with everything. Its interrupt may have been deferred, and one too
    /// many does no harm.
    interrupt: bool,
}

impl Transport {
    /// Waits for the work in progress.
    pub fn pause(&self) -> io::Result<()> {
        self.set_paused(true);
        let is_busy = |guarded: &mut Guarded| guarded.requests_under_way > 0;
        let waited = (self.request_done).wait_timeout_while(self.lock(), PAUSE_LIMIT, is_busy);
        if waited.expect("a device thread panicked").1.timed_out() {
            let cause = "it is waiting for the host's files: is a volume frozen, or its disk slow?";
            return Err(io::Error::other(cause));
        }
        Ok(())
    }

    pub fn set_paused(&self, paused: bool) {
        self.lock().paused = paused;
        if let Some(pooled) = &self.pooled {
            pooled.handler.set_suspended(paused);
        }
        self.wake();
    }

    pub fn save(&self, memory: &GuestMemoryMmap) -> SavedTransport {
        let state = self.lock().state.clone();
        let config_changed = self.config_changed.load(Ordering::SeqCst);
        let mut queues = state.queues.iter();
        SavedTransport {
            interrupt: config_changed || queues.any(|queue| ring::has_news(&queue.0, memory)),
            config_changed,
            state,
        }
    }

    pub fn with_device<T>(&self, work: impl FnOnce(&mut dyn Device) -> T) -> T {
        work(&mut *self.lock().device)
    }

    pub fn restore(&self, saved: SavedTransport) -> Result<(), Error> {
        let sizes = saved.state.queues.iter().map(|queue| queue.0.max_size());
        if !sizes.eq(self.description.queue_sizes.iter().copied()) {
            let name = self.name();
            return Err(damaged(format_args!("virtio-{name} has the wrong queues")));
        }
        self.lock().state = saved.state;
        self.config_changed
            .store(saved.config_changed, Ordering::SeqCst);
        if saved.interrupt {
            self.interrupt.raise().during("raise an interrupt")?;
        }
        Ok(())
    }
}
