//! The opens that have been refused once, and are let through the second time.

use fuse_backend_rs::api::filesystem::Context;
use rustix::io::Errno;
use std::collections::HashSet;

const MAX_RETRIES: usize = 4096;

/// The guest threads that have been told to try an open again.
#[derive(Default)]
pub struct Retries(HashSet<libc::pid_t>);

impl Retries {
    pub fn saved(&self) -> Vec<libc::pid_t> {
        self.0.iter().copied().collect()
    }

    pub fn restored(threads: Vec<libc::pid_t>) -> Option<Self> {
        (threads.len() <= MAX_RETRIES).then(|| Self(threads.into_iter().collect()))
    }

    /// Returns the error that makes the caller try again.
    pub fn begin(&mut self, caller: &Context) -> Errno {
        if self.0.len() == MAX_RETRIES {
            self.0.clear();
        }
        self.0.insert(caller.pid);
        Errno::STALE
    }

    /// Returns whether the caller was on its second try.
    pub fn end(&mut self, caller: &Context) -> bool {
        self.0.remove(&caller.pid)
    }
}
