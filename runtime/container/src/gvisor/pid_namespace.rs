//! A pid namespace. Only the process that made it can add to it, so that one stays. It forks
//! on request, and reports the exits.
//!
//! gVisor refuses the namespace to a process with threads, and takes some 20 ms and a megabyte for
//! a fork of the agent. So the maker is a process that shares the agent's memory and descriptors.
//! It is outside the namespace, where no container can signal it.

use std::collections::HashMap;
use std::io::{PipeReader, PipeWriter, Read, Write, pipe};
use std::os::fd::AsFd;
use std::sync::mpsc::{self, Receiver, Sender};

use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{ForkResult, fork};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{retry_on_intr, write};
use rustix::process::{WaitOptions, wait};

use super::arena::with_arena;
use crate::pid::reap;
use crate::{Context, Error, Exit, Result, sys};

/// What a new process does. It starts with all of the agent's descriptors.
pub type Life = Box<dyn Fn() -> i32 + Send>;

/// What a new process has of the agent's, until it executes a program.
#[derive(Clone, Copy)]
pub enum Memory {
    Copied,
    /// Faster, but nothing else happens meanwhile. So it must not wait for the agent.
    Shared,
}

struct Order {
    memory: Memory,
    life: Life,
    status: PipeWriter,
    answer: Sender<Result<i32>>,
}

/// The maker exits when this is dropped.
pub struct PidNamespace {
    orders: Sender<Order>,
    /// Gets a byte for each order, since the maker also waits for signals.
    wake: PipeWriter,
}

impl PidNamespace {
    pub fn create() -> Result<Self> {
        // The container's processes must not reach the agent through one that is being set up.
        crate::launch::hide_from_ptrace()?;
        let (woken, wake) = pipe().action("create a pipe")?;
        let (orders, inbox) = mpsc::channel();
        let lend = move || {
            let mut life = || serve(&woken, &inbox).map_or_else(complain, |()| 0);
            // SAFETY: the maker ends by returning, since nobody sends it a fatal signal.
            let maker = unsafe { sys::vfork(libc::CLONE_FILES, &mut life) };
            let reaped = maker.map_err(Into::into).and_then(reap);
            reaped.action("start a process").map_err(complain)
        };
        (std::thread::Builder::new().spawn(lend)).action("start a thread")?;
        Ok(Self { orders, wake })
    }

    /// Returns its pid, and a pipe that gets its status as a byte. The first is the namespace's process 1.
    pub fn fork(&self, memory: Memory, life: Life) -> Result<(i32, PipeReader)> {
        let (exit, status) = pipe().action("create a pipe")?;
        let (answer, answered) = mpsc::channel();
        let order = Order {
            memory,
            life,
            status,
            answer,
        };
        // If the maker has gone, so has the sender of the answer.
        let _ = self.orders.send(order).map(|()| write(&self.wake, &[0]));
        let lost = || Error::Reported("the container's pid namespace is out of reach".into());
        Ok((answered.recv().map_err(|_| lost())??, exit))
    }
}

fn complain(error: Error) -> i32 {
    eprintln!("{error}");
    1
}

fn serve(mut woken: &PipeReader, orders: &Receiver<Order>) -> Result<()> {
    sys::unshare(libc::CLONE_NEWPID.cast_unsigned()).action("create a pid namespace")?;
    let child_exited = SigSet::from(Signal::SIGCHLD);
    let exits = (child_exited.thread_block())
        .and_then(|()| SignalFd::with_flags(&child_exited, SfdFlags::SFD_NONBLOCK))
        .action("watch for exits")?;
    let mut children = HashMap::<i32, PipeWriter>::new();
    loop {
        let mut waits =
            [woken.as_fd(), exits.as_fd()].map(|it| PollFd::from_borrowed_fd(it, PollFlags::IN));
        retry_on_intr(|| poll(&mut waits, None)).action("wait for the agent")?;
        if !waits[1].revents().is_empty() {
            let _ = exits.read_signal();
            while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
                let status = u8::try_from(Exit::from(status).status()).unwrap_or(u8::MAX);
                let _ = (children.remove(&pid.as_raw_pid())).map(|mut it| it.write(&[status]));
            }
        }
        if waits[0].revents().is_empty() {
            continue;
        }
        let Ok(Ok(order)) = woken.read_exact(&mut [0]).map(|()| orders.recv()) else {
            return Ok(());
        };
        let started = start(order.memory, order.life);
        if let Ok(pid) = started {
            children.insert(pid, order.status);
        }
        let _ = order.answer.send(started);
    }
}

/// By value, so that the child's descriptors are closed here afterwards.
fn start(memory: Memory, life: Life) -> Result<i32> {
    const ACTION: &str = "create the container's process";
    if let Memory::Shared = memory {
        // SAFETY: `life` changes nothing that it has not allocated itself, and in an arena and
        // without a log it takes no lock.
        let child = unsafe { with_arena(|| sys::vfork(0, &mut || life())) };
        return Ok(child.flatten().action(ACTION)?.as_raw_pid());
    }
    // SAFETY: the C library's fork leaves its allocator usable, and without a log the child takes
    // no other lock that a thread of the agent may hold.
    match unsafe { fork() }.action(ACTION)? {
        ForkResult::Child => {
            log::set_max_level(log::LevelFilter::Off);
            sys::exit(life())
        }
        ForkResult::Parent { child } => Ok(child.as_raw()),
    }
}
