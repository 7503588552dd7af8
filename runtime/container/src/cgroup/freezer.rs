//! Pausing and resuming.

use std::time::{Duration, Instant};

use super::{Cgroup, read, write};
use crate::{Error, Result};

const FREEZE_LIMIT: Duration = Duration::from_secs(10);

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
        let frozen = settle(FREEZE_LIMIT, || {
            if self.unified {
                write(dir, "cgroup.freeze", 1)?;
                Ok(read(dir, "cgroup.events")?.contains("frozen 1"))
            } else {
                // Asked again each time: v1 misses a process that forks at that moment.
                write(dir, "freezer.state", "FROZEN")?;
                Ok(read(dir, "freezer.state")? == "FROZEN")
            }
        })?;
        if !frozen {
            self.thaw()?;
            return Err(Error::Refused(
                "unable to freeze: a process would not stop".into(),
            ));
        }
        Ok(())
    }

    pub fn thaw(&self) -> Result<()> {
        let dir = self.required_dir("freezer")?;
        if self.unified {
            write(dir, "cgroup.freeze", 0)
        } else {
            write(dir, "freezer.state", "THAWED")
        }
    }
}

/// Repeats `done` until it holds or `limit` has passed. v1 has no event to wait for, and the first
/// try nearly always succeeds.
pub(super) fn settle(limit: Duration, mut done: impl FnMut() -> Result<bool>) -> Result<bool> {
    let (start, mut pause) = (Instant::now(), Duration::from_micros(100));
    while !done()? {
        if start.elapsed() > limit {
            return Ok(false);
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(20));
    }
    Ok(true)
}
