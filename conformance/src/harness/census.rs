//! Finding a case's processes, and holding on to one so that a stranger never gets its signal.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

pub struct Descendant {
    pub pid: i32,
    pub name: String,
    parent: i32,
    start_time: u64,
}

impl Descendant {
    fn read(pid: i32) -> Option<Self> {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let (name, fields) = stat.split_once('(')?.1.rsplit_once(") ")?;
        let fields: Vec<_> = fields.split(' ').collect();
        Some(Self {
            pid,
            name: name.to_owned(),
            parent: fields.get(1)?.parse().ok()?,
            start_time: fields.get(19)?.parse().ok()?,
        })
    }

    /// Whether a file in its /proc folder, such as `cgroup`, has this text.
    pub fn shows(&self, file: &str, text: &str) -> bool {
        fs::read_to_string(format!("/proc/{}/{file}", self.pid)).is_ok_and(|all| all.contains(text))
    }
}

/// It remembers the machine's other processes, so a second count is fast.
#[derive(Default)]
pub struct Census {
    strangers: BTreeSet<i32>,
}

impl Census {
    /// The oldest first. A case adopts orphans, so these are all that it has started.
    pub fn descendants(&mut self) -> Vec<Descendant> {
        let entries = fs::read_dir("/proc").expect("list /proc").flatten();
        let all: Vec<_> = entries
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .filter(|pid| !self.strangers.contains(pid))
            .filter_map(Descendant::read)
            .collect();
        let parents: BTreeMap<_, _> = all.iter().map(|each| (each.pid, each.parent)).collect();
        let own_pid = std::process::id().cast_signed();
        let (mut ours, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|each| {
            std::iter::successors(Some(each.parent), |pid| parents.get(pid).copied())
                .take(parents.len())
                .any(|ancestor| ancestor == own_pid)
        });
        self.strangers.extend(others.iter().map(|each| each.pid));
        ours.sort_by_key(|each| (each.start_time, each.pid));
        ours
    }
}

/// A pidfd. It is readable once the process has exited.
pub struct Watched(OwnedFd);

impl Watched {
    pub fn open(pid: i32) -> Option<Self> {
        let pidfd = pidfd_open(Pid::from_raw(pid)?, PidfdFlags::empty());
        pidfd.ok().map(Self)
    }

    pub fn has_exited(&self) -> bool {
        is_readable_within(self, Duration::ZERO)
    }

    /// Whether it was still there to be killed.
    pub fn kill(&self) -> bool {
        !self.has_exited() && pidfd_send_signal(self, Signal::KILL).is_ok()
    }
}

impl AsFd for Watched {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn is_readable_within(source: impl AsFd, limit: Duration) -> bool {
    let limit = Timespec::try_from(limit).unwrap();
    let ready = retry_on_intr(|| poll(&mut [PollFd::new(&source, PollFlags::IN)], Some(&limit)));
    ready.expect("poll") > 0
}
