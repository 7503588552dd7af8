//! What a device needs in order to be served by a pool of threads.

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::Arc;

use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use super::Handler;

/// The part that is made before the VMM is confined.
pub(super) struct Pooled {
    pub handler: Arc<dyn Handler>,
    /// Edge-triggered, so that a notification wakes one thread: the last that came to wait.
    pub notifications: OwnedFd,
}

impl Pooled {
    pub fn new(handler: Arc<dyn Handler>, kick: BorrowedFd<'_>) -> io::Result<Self> {
        let notifications = epoll::create(CreateFlags::CLOEXEC)?;
        let flags = EventFlags::IN | EventFlags::ET;
        epoll::add(&notifications, kick, EventData::new_u64(0), flags)?;
        Ok(Self {
            handler,
            notifications,
        })
    }
}
