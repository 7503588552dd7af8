//! Learning of OOM kills.

use std::fs::File;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll};
use rustix::fs::inotify;

use super::files::write;
use super::{Cgroup, stats};
use crate::{Context, Result};

const EVENTS: &str = "memory.events";
const CONTROL: &str = "memory.oom_control";
const VICTIM_CHOSEN_WITHIN: Timespec = Timespec {
    tv_sec: 1,
    tv_nsec: 0,
};

/// Polls readable when the kernel may have killed a process of the cgroup for want of memory.
#[derive(Debug)]
pub struct OomWatch {
    events: OwnedFd,
    dir: PathBuf,
    /// The kills seen so far. v1 has no such count: there each event is one.
    kills: Option<Kills>,
}

/// Each is absent once its cgroup is.
#[derive(Debug)]
struct Kills {
    own: Option<u64>,
    with_siblings: Option<u64>,
}

/// Tells of the first kill among the cgroup's own processes, even to one who has changed root.
#[derive(Debug)]
pub struct FirstOomKill {
    events: OwnedFd,
    counts: File,
}

impl FirstOomKill {
    pub fn has_happened(&self) -> bool {
        let mut text = [0; 256];
        let length = self.counts.read_at(&mut text, 0).unwrap_or(0);
        let text = String::from_utf8_lossy(&text[..length]);
        (text.lines()).any(|it| it.strip_prefix("oom_kill ").is_some_and(|it| it != "0"))
    }

    pub fn wait(&self) {
        let mut patience = None;
        while !self.has_happened() {
            let events = PollFd::new(&self.events, PollFlags::IN);
            let _ = poll(&mut [events], patience.as_ref());
            // v1 tells before it has chosen its victim.
            let is_near = rustix::io::read(&self.events, &mut [0; 256]).is_ok();
            patience = is_near.then_some(VICTIM_CHOSEN_WITHIN);
        }
    }
}

impl Cgroup {
    /// Absent without the memory controller.
    pub fn first_oom_kill(&self) -> Option<FirstOomKill> {
        let OomWatch { events, dir, .. } = self.watch_oom().ok()?;
        let counts = File::open(dir.join(if self.unified { EVENTS } else { CONTROL })).ok()?;
        Some(FirstOomKill { events, counts })
    }

    pub fn watch_oom(&self) -> Result<OomWatch> {
        let dir = self.required_dir("memory")?.to_owned();
        if self.unified {
            return OomWatch::on_v2(dir);
        }
        let events = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .action("watch for OOM kills")?;
        let control = File::open(dir.join(CONTROL)).action("open memory.oom_control")?;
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
    fn on_v2(dir: PathBuf) -> Result<Self> {
        let events = inotify::init(inotify::CreateFlags::CLOEXEC | inotify::CreateFlags::NONBLOCK)
            .action("watch for OOM kills")?;
        inotify::add_watch(&events, dir.join(EVENTS), inotify::WatchFlags::MODIFY)
            .action("watch memory.events")?;
        let kills = Some(Kills::of(&dir));
        Ok(Self { events, dir, kills })
    }

    /// Whether there has been an OOM kill since the last call.
    pub fn take(&mut self) -> bool {
        let Some(seen) = &mut self.kills else {
            let woken = rustix::io::read(&self.events, &mut [0_u8; 8]).is_ok();
            // The removal of the cgroup is an event too.
            return woken && self.dir.join(CONTROL).exists();
        };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut changes = inotify::Reader::new(&self.events, &mut buffer);
        let mut has_changed = false;
        while let Ok(change) = changes.next() {
            has_changed |= change.events().contains(inotify::ReadFlags::MODIFY);
        }
        let before = std::mem::replace(seen, Kills::of(&self.dir));
        match seen.own {
            Some(own) => own > before.own.unwrap_or(0),
            // systemd removes a cgroup as soon as it is empty, which may be before its count is read.
            None => has_changed && seen.with_siblings > before.with_siblings,
        }
    }
}

impl AsFd for OomWatch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.events.as_fd()
    }
}

impl Kills {
    fn of(dir: &Path) -> Self {
        let count = |dir| stats::table(dir, EVENTS).get("oom_kill").copied();
        Self {
            with_siblings: dir.parent().and_then(count),
            own: count(dir),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_kill_counts_after_its_cgroup_has_gone_but_a_siblings_does_not() {
        for (own, sibling) in [(true, false), (false, true), (false, false)] {
            let slice = tempfile::tempdir().unwrap();
            let scope = slice.path().join("scope");
            fs::create_dir(&scope).unwrap();
            let count = |dir: &Path, kills: u8| {
                fs::write(dir.join(EVENTS), format!("max 9\noom_kill {kills}\n")).unwrap();
            };
            count(slice.path(), 5);
            count(&scope, 0);
            let mut watch = OomWatch::on_v2(scope.clone()).unwrap();
            if !sibling {
                count(&scope, own.into());
            }
            count(slice.path(), 5 + u8::from(own || sibling));
            fs::remove_dir_all(&scope).unwrap();
            assert_eq!([watch.take(), watch.take()], [own, false]);
        }
    }
}
