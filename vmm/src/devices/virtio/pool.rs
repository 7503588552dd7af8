//! Serves a device's requests side by side.
//!
//! The thread that a notification wakes carries out the request itself, after making sure that
//! another is there for the next. So a request passes through no more threads than with one.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Mutex;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, Scope};

use rustix::event::{Timespec, epoll};
use rustix::io::retry_on_intr;
use virtio_queue::{DescriptorChain, QueueOwnedT, QueueT};
use vm_memory::GuestMemoryMmap;

use super::pooled::Pooled;
use super::{Ring, Transport, ring};
use crate::error::DeviceError;

const MAX_THREADS: usize = 256;
/// So many wait for good. Others end after [`IDLE_TIME`] without work.
const SPARE_THREADS: usize = 2;
const IDLE_TIME: Timespec = Timespec {
    tv_sec: 10,
    tv_nsec: 0,
};
const DEFERRAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 50_000_000,
};
const STACK_BYTES: usize = 256 << 10;

pub(super) struct Pool<'a> {
    transport: &'a Transport,
    memory: &'a GuestMemoryMmap,
    pooled: &'a Pooled,
    threads: AtomicUsize,
    /// Those that are not in a request.
    free: AtomicUsize,
    /// While requests keep coming, those that are not urgent cost no notification or interrupt of
    /// their own. That ends after [`DEFERRAL`] without work.
    is_deferring: AtomicBool,
    failure: Mutex<Option<DeviceError>>,
}

struct Request<'a> {
    queue: usize,
    chain: DescriptorChain<&'a GuestMemoryMmap>,
    /// How often the driver had reset the device.
    resets: u64,
}

impl<'a> Pool<'a> {
    /// Returns after [`Transport::stop`], or when the device fails.
    pub fn run(
        transport: &'a Transport,
        memory: &'a GuestMemoryMmap,
        pooled: &'a Pooled,
    ) -> Result<(), DeviceError> {
        let pool = Self {
            transport,
            memory,
            pooled,
            threads: 1.into(),
            free: 1.into(),
            // A restored device may have been.
            is_deferring: true.into(),
            failure: Mutex::default(),
        };
        thread::scope(|scope| {
            // With one thread, a request that waits for events would hold up all others.
            pool.add_thread(scope).map(|()| pool.work(scope))
        })?;
        let failure = pool.failure.into_inner().expect("a device thread panicked");
        failure.map_or(Ok(()), Err)
    }

    fn add_thread<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> io::Result<()> {
        self.free.fetch_add(1, SeqCst);
        let builder = thread::Builder::new().name(self.transport.name().into());
        let started = match self.threads.fetch_add(1, SeqCst) {
            ..MAX_THREADS => (builder.stack_size(STACK_BYTES))
                .spawn_scoped(scope, move || self.work(scope))
                .map(drop),
            _ => Err(io::ErrorKind::WouldBlock.into()),
        };
        started.inspect_err(|_| {
            self.free.fetch_sub(1, SeqCst);
            self.threads.fetch_sub(1, SeqCst);
        })
    }

    fn work<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) {
        if let Err(error) = self.serve(scope) {
            let mut failure = self.failure.lock().expect("a device thread panicked");
            failure.get_or_insert(error);
            self.transport.stop();
        }
        self.threads.fetch_sub(1, SeqCst);
        if self.transport.stopping.load(SeqCst) {
            self.pooled.handler.set_suspended(true);
            // For the next thread.
            self.transport.wake();
        }
    }

    fn serve<'scope>(&'scope self, scope: &'scope Scope<'scope, '_>) -> Result<(), DeviceError> {
        while !self.transport.stopping.load(SeqCst) {
            let Some(request) = self.take()? else {
                if self.wait()? { continue } else { break }
            };
            if self.free.fetch_sub(1, SeqCst) == 1 {
                // Without one, the next request waits for this.
                let _ = self.add_thread(scope);
            }
            let written = (self.pooled.handler).handle(self.memory, request.chain.clone());
            self.free.fetch_add(1, SeqCst);
            self.complete(&request, written)?;
        }
        Ok(())
    }

    fn take(&self) -> Result<Option<Request<'a>>, DeviceError> {
        let guarded = &mut *self.transport.lock();
        if guarded.paused || !guarded.is_live() {
            return Ok(None);
        }
        let queues = guarded.state.queues.iter_mut().map(|queue| &mut queue.0);
        for (index, queue) in queues.enumerate().rev().filter(|(_, it)| it.ready()) {
            let is_urgent = self.pooled.handler.is_urgent(index);
            let chain = queue.iter(self.memory)?.next();
            // The guest does not notify for a request that it added before we asked it to.
            if is_urgent && queue.enable_notification(self.memory)? {
                self.transport.wake();
            }
            if let Some(chain) = chain {
                self.is_deferring.fetch_or(!is_urgent, SeqCst);
                guarded.requests_under_way += 1;
                let (queue, resets) = (index, guarded.resets);
                return Ok(Some(Request {
                    queue,
                    chain,
                    resets,
                }));
            }
        }
        Ok(None)
    }

    /// Asks to be notified for every queue again, and tells the guest of all that is done.
    fn end_deferring(&self) -> Result<(), DeviceError> {
        let guarded = &mut *self.transport.lock();
        if guarded.paused {
            return Ok(());
        }
        self.is_deferring.store(false, SeqCst);
        for queue in guarded.state.queues.iter_mut().filter(|it| it.0.ready()) {
            queue.0.enable_notification(self.memory)?;
            if ring::has_news(&queue.0, self.memory) {
                self.transport.interrupt.raise()?;
            }
        }
        Ok(())
    }

    fn complete(
        &self,
        request: &Request<'_>,
        written: Result<usize, DeviceError>,
    ) -> Result<(), DeviceError> {
        let mut guarded = self.transport.lock();
        guarded.requests_under_way -= 1;
        if guarded.paused {
            self.transport.request_done.notify_all();
        }
        let written = written?;
        if guarded.resets != request.resets {
            return Ok(());
        }
        let queue = &mut guarded.state.queues[request.queue].0;
        let mut ring = Ring::new(queue, self.memory, &*self.transport.interrupt);
        ring.complete(request.chain.head_index(), written)?;
        if self.pooled.handler.is_urgent(request.queue) {
            ring.notify()
        } else {
            Ok(())
        }
    }

    /// Returns false if the thread is one too many.
    fn wait(&self) -> Result<bool, DeviceError> {
        let is_deferring = self.is_deferring.load(SeqCst);
        let limit = if is_deferring {
            Some(&DEFERRAL)
        } else {
            (self.free.load(SeqCst) > SPARE_THREADS).then_some(&IDLE_TIME)
        };
        let was_notified = retry_on_intr(|| {
            let events = &mut [MaybeUninit::uninit(); 1];
            epoll::wait(&self.pooled.notifications, events, limit).map(|(got, _)| !got.is_empty())
        });
        if was_notified.map_err(io::Error::from)? {
            return Ok(true);
        }
        if is_deferring {
            return self.end_deferring().map(|()| true);
        }
        let leave = |free: usize| (free > SPARE_THREADS).then(|| free - 1);
        Ok(self.free.fetch_update(SeqCst, SeqCst, leave).is_err())
    }
}
