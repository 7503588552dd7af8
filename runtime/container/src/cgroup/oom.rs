//! Learning of OOM kills.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;

use rustix::event::{EventfdFlags, eventfd};
use rustix::fs::inotify;

use super::files::write;
use super::{Cgroup, stats};
use crate::{Context, Result};

/// Polls readable when the kernel may have killed a process of the cgroup for want of memory.
#[derive(Debug)]
pub struct OomWatch {
    events: OwnedFd,
    dir: PathBuf,
    /// The kills seen so far. v1 has no such count: there each event is one.
    kills: Option<u64>,
}

impl Cgroup {
    pub fn watch_oom(&self) -> Result<OomWatch> {
        let dir = self.required_dir("memory")?.to_owned();
        if self.unified {
            let events =
                inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)
                    .action("watch for OOM kills")?;
            inotify::add_watch(
                &events,
                dir.join("memory.events"),
                inotify::WatchFlags::MODIFY,
            )
            .action("watch memory.events")?;
            let kills = Some(kills_in(&dir));
            return Ok(OomWatch { events, dir, kills });
        }
        let events = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .action("watch for OOM kills")?;
        let control =
            File::open(dir.join("memory.oom_control")).action("open memory.oom_control")?;
        write(
            &dir,
            "cgroup.event_control",
            format!("{} {}", events.as_raw_fd(), control.as_raw_fd()),
        )?;
        Ok(OomWatch {
            events,
            dir,
            kills: None,
        })
    }
}

impl OomWatch {
    /// Whether there has been an OOM kill since the last call.
    pub fn take(&mut self) -> bool {
        let woken = rustix::io::read(&self.events, &mut [0_u8; 4096]).is_ok();
        match &mut self.kills {
            Some(seen) => {
                let before = std::mem::replace(seen, kills_in(&self.dir).max(*seen));
                *seen > before
            }
            // The removal of the cgroup is an event too.
            None => woken && self.dir.join("memory.oom_control").exists(),
        }
    }
}

impl AsFd for OomWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

fn kills_in(dir: &std::path::Path) -> u64 {
    stats::table(dir, "memory.events")
        .get("oom_kill")
        .copied()
        .unwrap_or(0)
}
