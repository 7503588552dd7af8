//! The one place that waits for children, the shim's own and those that it inherits.
//!
//! A pid is registered and reaped under one lock, so a status never goes to an earlier or a later
//! process with the same number.

use std::collections::HashMap;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::sync::{Arc, Condvar, LazyLock, Mutex};

use anyhow::{Context, Result};
use crossbeam_channel::{Receiver, Sender};
use runtier_container::{Exit, ProcessHandle, sys};
use rustix::io::Errno;
use rustix::process::{
    Pid, WaitId, WaitIdOptions, WaitOptions, getpid, set_child_subreaper, wait, waitid,
};

use crate::record::Ending;

type Waiters = HashMap<Pid, Sender<Ending>>;

static WAITERS: LazyLock<Mutex<Waiters>> = LazyLock::new(Mutex::default);
static SPAWNED: Condvar = Condvar::new();

#[derive(Clone)]
pub struct Child {
    pub handle: Arc<ProcessHandle>,
    ending: Receiver<Ending>,
}

impl Child {
    pub fn pid(&self) -> u32 {
        self.handle.pid().as_raw_pid().cast_unsigned()
    }

    /// Only one caller gets the status.
    pub fn wait(&self) -> Ending {
        let unknown = |_| Ending::now(Ending::UNKNOWN);
        self.ending.recv().unwrap_or_else(unknown)
    }
}

pub fn start() -> Result<()> {
    set_child_subreaper(Some(getpid())).context("become a subreaper")?;
    crate::thread::spawn_thread(|| {
        loop {
            reap();
        }
    })
}

fn reap() {
    let _ = waitid(WaitId::All, WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
    let mut waiters = WAITERS.lock().unwrap();
    match wait(WaitOptions::NOHANG) {
        Ok(Some((pid, status))) => {
            if let Some(waiter) = waiters.remove(&pid) {
                let _ = waiter.send(Ending::now(Exit::from(status).status().cast_unsigned()));
            }
        }
        // With no children there is nobody to inherit from either.
        Err(Errno::CHILD) => drop(SPAWNED.wait(waiters)),
        _ => {}
    }
}

/// Takes the command, so that the descriptors in it are closed on return.
pub fn spawn(mut command: Command) -> Result<Child> {
    let mut waiters = WAITERS.lock().unwrap();
    let spawned = command.spawn();
    SPAWNED.notify_one();
    register(&mut waiters, Pid::from_child(&spawned?))
}

/// For a helper's child, which becomes ours when the helper exits.
pub fn adopt(pid: Pid, pidfd: &OwnedFd) -> Result<Child> {
    let mut waiters = WAITERS.lock().unwrap();
    // This succeeds until the process is reaped, and so proves that the number is still its own.
    let unreaped = sys::pidfd_signal(pidfd.as_fd(), 0);
    unreaped.with_context(|| format!("adopt process {pid}"))?;
    register(&mut waiters, pid)
}

fn register(waiters: &mut Waiters, pid: Pid) -> Result<Child> {
    let handle = Arc::new(ProcessHandle::open(pid)?);
    let (waiter, ending) = crossbeam_channel::bounded(1);
    waiters.insert(pid, waiter);
    Ok(Child { handle, ending })
}
