//! Signalling everything in a cgroup, and removing it.

use std::path::Path;
use std::time::Duration;

use rustix::io::Errno;
use rustix::process::Pid;

use super::files::{subtree, write};
use super::freezer::settle;
use super::{Cgroup, Scope};
use crate::{Context, ProcessHandle, Result};

/// A dying process with much memory to free stays in its cgroup for a while.
const REMOVAL_LIMIT: Duration = Duration::from_secs(30);

impl Cgroup {
    pub fn signal_all(&self, signal: i32) -> Result<()> {
        let killing = signal == libc::SIGKILL;
        if killing
            && self.unified
            && self
                .dir("")
                .is_some_and(|dir| write(dir, "cgroup.kill", 1).is_ok())
        {
            return Ok(());
        }
        if self.pids()?.is_empty() {
            return Ok(());
        }
        // Frozen, they can neither outrun us by forking nor exit and pass their pids to strangers.
        let was_frozen = self.is_frozen();
        let frozen_by_us = !was_frozen && self.freeze().is_ok();
        let signalled = self
            .pids()?
            .into_iter()
            .filter_map(Pid::from_raw)
            .try_for_each(|pid| {
                ProcessHandle::open(pid).map_or(Ok(()), |process| process.signal(signal))
            });
        if killing {
            self.thaw_subtree();
        } else if frozen_by_us {
            self.thaw()?;
        }
        signalled
    }

    /// For a container that has been killed, which may have frozen its own sub-cgroups too. On v1 a
    /// frozen process does not die. On v2 it does, but an `exec` on its way in is not killed with the rest.
    pub fn thaw_subtree(&self) {
        for dir in self.dir("freezer").map(subtree).unwrap_or_default() {
            let _ = self.thaw_folder(&dir);
        }
    }

    /// Removes the folders, waiting for the processes in them to finish dying.
    pub fn remove(&self) -> Result<()> {
        self.remove_despite_latecomers(|| Ok(()))
    }

    /// `evict` runs each time that a folder is found in use.
    pub fn remove_despite_latecomers(&self, evict: impl Fn() -> Result<()>) -> Result<()> {
        self.scope.iter().try_for_each(Scope::stop)?;
        for hierarchy in &self.hierarchies {
            let dir = &hierarchy.dir;
            let removed = settle(dir, REMOVAL_LIMIT, || {
                Ok(remove_dir(dir)? || evict().and_then(|()| remove_subtree(dir))?)
            })?;
            if !removed {
                return Err(Errno::BUSY).with_action(|| format!("remove cgroup {}", dir.display()));
            }
        }
        self.rdt
            .iter()
            .flat_map(|group| group.own_dirs())
            .try_for_each(|dir| remove_dir(&dir).map(drop))
    }
}

fn remove_subtree(top: &Path) -> Result<bool> {
    subtree(top)
        .iter()
        .rev()
        .try_fold(false, |_, dir| remove_dir(dir))
}

/// Whether it is gone; `false` while it is in use.
fn remove_dir(dir: &Path) -> Result<bool> {
    match rustix::fs::rmdir(dir) {
        Ok(()) => Ok(true),
        Err(Errno::BUSY | Errno::NOTEMPTY) => Ok(false),
        Err(_) if !dir.exists() => Ok(true),
        Err(errno) => Err(errno).with_action(|| format!("remove cgroup {}", dir.display())),
    }
}
