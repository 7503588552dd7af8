//! Threads with small stacks, since a pod may have many.

use anyhow::{Context, Result};

pub fn spawn_thread(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let builder = std::thread::Builder::new().stack_size(512 << 10);
    builder.spawn(work).map(drop).context("start a thread")
}
