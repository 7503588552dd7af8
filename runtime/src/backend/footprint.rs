//! Keeps small the processes that last as long as a guest.

use std::sync::{Mutex, MutexGuard};
use std::thread::{self, JoinHandle};

use runtier_container::Context;

use crate::model::guest_error::Result;

pub fn spawn_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<JoinHandle<T>> {
    let builder = thread::Builder::new().stack_size(256 << 10);
    Ok(builder.spawn(work).action("start a thread")?)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("a panic ends the process")
}

/// Reading and planning a spec leaves a megabyte free, which a fork would hold for as long as its guest.
pub fn release_free_heap() {
    // SAFETY: it touches only blocks that are free.
    unsafe { libc::malloc_trim(0) };
}
