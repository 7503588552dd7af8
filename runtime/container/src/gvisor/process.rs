//! A container's first process or an exec, as the agent sees it.

use std::io::{PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;

use rustix::io::{Errno, ioctl_fionread};

use super::pid_namespace::{Life, Memory, PidNamespace};
use crate::{Context, Exit, Result, sys};

/// It polls readable once it has exited.
pub struct Process {
    pub(super) pid: i32,
    status: PipeReader,
    /// Its parent is the namespace's maker.
    _namespace: Rc<PidNamespace>,
    /// The master side, if it asked for a terminal.
    pub terminal: Option<OwnedFd>,
}

impl Process {
    pub(super) fn fork(namespace: &Rc<PidNamespace>, memory: Memory, life: Life) -> Result<Self> {
        let (pid, status) = namespace.fork(memory, life)?;
        Ok(Self {
            pid,
            status,
            _namespace: namespace.clone(),
            terminal: None,
        })
    }

    pub fn signal(&self, signal: i32) -> Result<()> {
        // Once it has been reaped, its pid may be another's.
        match ioctl_fionread(&self.status) {
            Ok(1..) => Ok(()),
            _ => send(self.pid, signal),
        }
    }

    pub fn wait(mut self) -> Result<Exit> {
        let mut status = [0];
        (self.status.read_exact(&mut status))
            .with_action(|| format!("wait for process {}", self.pid))?;
        Ok(Exit::Code(status[0].into()))
    }
}

impl AsFd for Process {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.status.as_fd()
    }
}

/// A process that has just exited is not an error.
pub(super) fn send(pid: i32, signal: i32) -> Result<()> {
    match sys::kill(pid, signal).with_action(|| format!("send signal {signal}")) {
        Err(error) if error.is(Errno::SRCH) => Ok(()),
        other => other,
    }
}
