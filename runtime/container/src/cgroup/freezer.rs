//! Pausing and resuming.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Cgroup;
use super::files::{read, write};
use crate::pid::is_kernel_thread;
use crate::{Error, Result};

const FREEZE_LIMIT: Duration = Duration::from_secs(10);
/// After this long, the reason may be a kernel thread.
const USUAL_FREEZE: Duration = Duration::from_millis(50);
/// Not every change has an event: a sub-cgroup's removal has none.
const RECHECK: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 100_000_000,
};

impl Cgroup {
    pub fn is_frozen(&self) -> bool {
        let Some(dir) = self.dir("freezer") else {
            return false;
        };
        if self.unified {
            read(dir, "cgroup.freeze").is_ok_and(|asked| asked == "1")
        } else {
            read(dir, "freezer.state").is_ok_and(|state| state != "THAWED")
        }
    }

    /// Returns once every process has stopped. If they will not, they all run on.
    pub fn freeze(&self) -> Result<()> {
        let dir = self.required_dir("freezer")?;
        let freeze = || {
            if self.unified {
                write(dir, "cgroup.freeze", 1)?;
                Ok(read(dir, "cgroup.events")?.contains("frozen 1"))
            } else {
                // Asked again each time: v1 misses a process that forks at that moment.
                write(dir, "freezer.state", "FROZEN")?;
                Ok(read(dir, "freezer.state")? == "FROZEN")
            }
        };
        if settle(dir, USUAL_FREEZE, freeze)? {
            return Ok(());
        }
        let failure = match (self.move_kernel_threads_out())
            .and_then(|()| settle(dir, FREEZE_LIMIT, freeze))
        {
            Ok(true) => return Ok(()),
            Ok(false) => Error::Refused("unable to freeze: a process would not stop".into()),
            Err(error) => error,
        };
        self.thaw()?;
        Err(failure)
    }

    /// Before Linux 6.12, KVM puts a thread of the kernel into the cgroup of each VMM. It runs
    /// nothing of the guest's, but v2 waits for it to freeze, and it never does.
    fn move_kernel_threads_out(&self) -> Result<()> {
        let Some(hierarchy) = self.hierarchies.first().filter(|_| self.unified) else {
            return Ok(());
        };
        for pid in self.pids()? {
            if is_kernel_thread(pid) {
                write(&hierarchy.mount, "cgroup.procs", pid)?;
                // The kernel counts the threads again only when it is asked anew.
                self.thaw()?;
            }
        }
        Ok(())
    }

    pub fn thaw(&self) -> Result<()> {
        self.thaw_folder(self.required_dir("freezer")?)
    }

    pub(super) fn thaw_folder(&self, dir: &Path) -> Result<()> {
        if self.unified {
            write(dir, "cgroup.freeze", 0)
        } else {
            write(dir, "freezer.state", "THAWED")
        }
    }
}

/// Repeats `done` until it holds or `limit` has passed. The first try nearly always succeeds. On v2
/// the others follow a change of the cgroup in `dir`; v1 has no event to wait for.
pub(super) fn settle(
    dir: &Path,
    limit: Duration,
    mut done: impl FnMut() -> Result<bool>,
) -> Result<bool> {
    if done()? {
        return Ok(true);
    }
    let events = File::open(dir.join("cgroup.events")).ok();
    let (start, mut pause) = (Instant::now(), Duration::from_micros(100));
    loop {
        // Reading it first makes `poll` report any change that `done` has not seen.
        let watched = (events.as_ref()).filter(|file| file.read_at(&mut [0; 64], 0).is_ok());
        if done()? {
            return Ok(true);
        }
        if start.elapsed() > limit {
            return Ok(false);
        }
        match watched {
            Some(file) => _ = poll(&mut [PollFd::new(file, PollFlags::PRI)], Some(&RECHECK)),
            None => std::thread::sleep(pause),
        }
        pause = (pause * 2).min(Duration::from_millis(20));
    }
}
