//! Processes, named so that a reused pid is never mistaken for them.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Pid, PidfdFlags, WaitOptions, WaitStatus, pidfd_open, waitpid};
use serde::{Deserialize, Serialize};

use crate::{Context, Error, Result, sys};

/// Fields of /proc/PID/stat, as proc(5) numbers them.
const FLAGS: usize = 9;
const START_TIME: usize = 22;

fn stat_field(pid: i32, number: usize) -> Result<u64> {
    let word = stat_word(pid, number)?;
    (word.parse())
        .map_err(|_| Error::Refused(format!("/proc/{pid}/stat has {word:?} for a number")))
}

pub(crate) fn stat_word(pid: i32, number: usize) -> Result<String> {
    let path = format!("/proc/{pid}/stat");
    let stat = fs::read(&path).with_action(|| format!("read {path}"))?;
    // The process chooses its own name, which may hold spaces, brackets and any other byte.
    String::from_utf8_lossy(&stat)
        .rsplit_once(')')
        .and_then(|(_, fields)| Some(fields.split_whitespace().nth(number - 3)?.into()))
        .ok_or_else(|| Error::Refused(format!("{path} has no field {number}")))
}

pub(crate) fn is_kernel_thread(pid: i32) -> bool {
    const PF_KTHREAD: u64 = 0x20_0000;
    stat_field(pid, FLAGS).is_ok_and(|flags| flags & PF_KTHREAD != 0)
}

fn has_sigkill_pending(pid: i32) -> bool {
    let status = fs::read(format!("/proc/{pid}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let pending = status.lines().find_map(|it| it.strip_prefix("ShdPnd:"));
    let pending = pending.and_then(|it| u64::from_str_radix(it.trim(), 16).ok());
    pending.is_some_and(|signals| signals >> (libc::SIGKILL - 1) & 1 != 0)
}

/// A process as it is stored: the start time tells it from a later one with the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ProcessId {
    pub pid: i32,
    pub start_time: u64,
}

impl ProcessId {
    pub fn of(pid: Pid) -> Result<Self> {
        let pid = pid.as_raw_pid();
        let start_time = stat_field(pid, START_TIME)?;
        Ok(Self { pid, start_time })
    }

    /// The process, or `None` if it has exited.
    pub fn open(self) -> Result<Option<ProcessHandle>> {
        let Some(pid) = Pid::from_raw(self.pid.max(0)) else {
            return Ok(None);
        };
        // The pidfd comes first: if the start time matches afterwards, the pidfd is that process's.
        let found = ProcessHandle::open(pid).and_then(|handle| Ok((Self::of(pid)?, handle)));
        match found {
            Ok((id, handle)) if id == self && !handle.has_exited()? => Ok(Some(handle)),
            Ok(_) => Ok(None),
            // EINVAL and ENOENT also mean that the number now belongs to a thread.
            Err(error)
                if [Errno::SRCH, Errno::NOENT, Errno::INVAL]
                    .iter()
                    .any(|e| error.is(*e)) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }
}

/// A pidfd. It polls readable once the process has exited.
#[derive(Debug)]
pub struct ProcessHandle {
    pid: Pid,
    pidfd: OwnedFd,
}

impl ProcessHandle {
    pub fn open(pid: Pid) -> Result<Self> {
        let pidfd =
            pidfd_open(pid, PidfdFlags::empty()).with_action(|| format!("open process {pid}"))?;
        Ok(Self { pid, pidfd })
    }

    pub fn pid(&self) -> Pid {
        self.pid
    }

    /// Sends a signal. A process that has just exited is not an error.
    pub fn signal(&self, signal: i32) -> Result<()> {
        match sys::pidfd_signal(self.as_fd(), signal) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(()),
            result => {
                result.with_action(|| format!("send signal {signal} to process {}", self.pid))
            }
        }
    }

    /// Whether it will be gone even if it is frozen. Its first thread may end alone, which does not count.
    pub fn is_leaving(&self) -> bool {
        const PF_EXITING: u64 = 0x4;
        let pid = self.pid.as_raw_pid();
        let is_exiting = |pid| !stat_field(pid, FLAGS).is_ok_and(|flags| flags & PF_EXITING == 0);
        let all_threads_exit = || {
            let threads = fs::read_dir(format!("/proc/{pid}/task"))
                .into_iter()
                .flatten();
            let mut ids = threads.filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
            ids.all(is_exiting)
        };
        has_sigkill_pending(pid) || is_exiting(pid) && all_threads_exit()
    }

    pub fn has_exited(&self) -> Result<bool> {
        self.exits_within(Duration::ZERO)
    }

    pub fn exits_within(&self, limit: Duration) -> Result<bool> {
        let limit = Timespec::try_from(limit).ok();
        retry_on_intr(|| poll(&mut [PollFd::new(self, PollFlags::IN)], limit.as_ref()))
            .map(|ready| ready > 0)
            .with_action(|| format!("wait for process {}", self.pid))
    }
}

impl AsFd for ProcessHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pidfd.as_fd()
    }
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// The status as a shell reports it.
    pub fn status(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

impl From<WaitStatus> for Exit {
    fn from(status: WaitStatus) -> Self {
        match status.terminating_signal() {
            Some(signal) => Self::Signal(signal),
            None => Self::Code(status.exit_status().unwrap_or(255)),
        }
    }
}

/// A child of this process. Dropping it kills and reaps it, so a failure leaves none behind.
#[derive(Debug)]
pub struct Child(Option<ProcessHandle>);

impl Child {
    pub fn adopt(pid: Pid) -> Result<Self> {
        let handle = ProcessHandle::open(pid).inspect_err(|_| {
            // The pid of an unreaped child is still ours.
            let _ = rustix::process::kill_process(pid, rustix::process::Signal::KILL);
        })?;
        Ok(Self(Some(handle)))
    }

    pub fn handle(&self) -> &ProcessHandle {
        self.0
            .as_ref()
            .expect("only `release` and `drop` take the handle")
    }

    pub fn pid(&self) -> Pid {
        self.handle().pid
    }

    /// Lets the process live on. Reaping it falls to the caller, or to whoever inherits it.
    pub fn release(mut self) -> ProcessHandle {
        self.0
            .take()
            .expect("only `release` and `drop` take the handle")
    }

    pub fn wait(self) -> Result<Exit> {
        let pid = self.release().pid;
        reap(pid).with_action(|| format!("wait for process {pid}"))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        // A process in a frozen v1 cgroup dies only when it is thawed, so the wait is bounded.
        if let Some(handle) = self.0.take()
            && handle.signal(libc::SIGKILL).is_ok()
            && handle.exits_within(Duration::from_secs(5)).unwrap_or(false)
        {
            let _ = reap(handle.pid);
        }
    }
}

pub(crate) fn reap(pid: Pid) -> io::Result<Exit> {
    let reaped = retry_on_intr(|| waitpid(Some(pid), WaitOptions::empty()))?;
    Ok(reaped.ok_or(Errno::CHILD)?.1.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pid_with_another_start_time_is_a_stranger() {
        let me = ProcessId::of(rustix::process::getpid()).unwrap();
        assert!(me.open().unwrap().is_some());
        let earlier = ProcessId {
            start_time: me.start_time - 1,
            ..me
        };
        assert!(earlier.open().unwrap().is_none());
    }

    #[test]
    fn a_process_is_leaving_as_soon_as_it_is_killed() {
        let mut child = std::process::Command::new("sleep")
            .arg("1000")
            .spawn()
            .unwrap();
        let handle = ProcessHandle::open(Pid::from_child(&child)).unwrap();
        assert!(!handle.is_leaving());
        child.kill().unwrap();
        assert!(has_sigkill_pending(handle.pid().as_raw_pid()) && handle.is_leaving());
        child.wait().unwrap();
    }

    #[test]
    fn an_unreaped_process_has_exited() {
        let mut child = std::process::Command::new("true").spawn().unwrap();
        let pid = Pid::from_child(&child);
        let id = ProcessId::of(pid).unwrap();
        assert!(
            ProcessHandle::open(pid)
                .unwrap()
                .exits_within(Duration::from_secs(60))
                .unwrap()
        );
        assert!(id.open().unwrap().is_none());
        child.wait().unwrap();
    }
}
