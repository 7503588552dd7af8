//! Passing signals on to a foreground process.

use anyhow::{Context, Result};
use nix::sys::signal::SigSet;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use runtier_container::{Exit, ProcessHandle};
use rustix::process::{WaitOptions, wait};

/// Holds every signal back from its making, so that none can end the runtime half-way.
pub struct Forwarder(SignalFd);

impl Forwarder {
    pub fn new() -> Result<Self> {
        let all = SigSet::all();
        all.thread_block().context("block signals")?;
        Ok(Self(
            SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC).context("catch signals")?,
        ))
    }

    /// Passes signals to the child `process` until it exits. `resized` takes SIGWINCH instead.
    pub fn until_exit(&self, process: &ProcessHandle, resized: impl Fn()) -> Result<Exit> {
        loop {
            // As a subreaper we inherit orphans, and reap them too.
            while let Some((pid, status)) =
                wait(WaitOptions::NOHANG).context("wait for the process")?
            {
                if pid == process.pid() {
                    return Ok(status.into());
                }
            }
            let Some(info) = self.0.read_signal().context("read a signal")? else {
                continue;
            };
            match info.ssi_signo.cast_signed() {
                // Our own write to a closed pipe raises SIGPIPE.
                libc::SIGCHLD | libc::SIGPIPE => {}
                libc::SIGWINCH => resized(),
                signal => process.signal(signal)?,
            }
        }
    }
}
