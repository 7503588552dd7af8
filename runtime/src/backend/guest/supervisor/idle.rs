//! Suspends a guest in which nothing has happened for a while.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use runtier_container::cgroup::Stats;
use runtier_protocol::Request;

use super::guest::{Guest, stats_in};
use super::snapshot::Activity;
use crate::backend::footprint::spawn_thread;
use crate::model::guest_error::{Error, Result};

const SHORTEST_LOOK: Duration = Duration::from_secs(1);
const LONGEST_LOOK: Duration = Duration::from_secs(5);
/// After a failure, which may have paused the guest for long.
const RETRY: Duration = Duration::from_secs(60);
/// Containers that use more than this part of one processor are at work.
const BUSY: u32 = 50;

pub struct Idle {
    pub after: Duration,
    /// Where the guest is written.
    pub folder: OwnedFd,
}

#[derive(Clone, Copy)]
struct Sample {
    at: Instant,
    activity: Activity,
    /// By the guest's word. A lie only decides whether the liar sleeps.
    processor_time: Duration,
}

impl Idle {
    pub fn watch(self, guest: Arc<Guest>) -> Result<()> {
        let look = (self.after / 4).clamp(SHORTEST_LOOK, LONGEST_LOOK);
        let watch = move || {
            let (mut last, mut since, mut warned) = (None, Instant::now(), String::new());
            loop {
                std::thread::sleep(look);
                let now = sample(&guest).ok().flatten();
                let quiet = now.filter(|now| last.is_some_and(|last| now.is_like(last)));
                last = now;
                match quiet {
                    Some(_) if since.elapsed() < self.after => continue,
                    Some(quiet) => {
                        let outcome = guest.suspend(&self.folder, Some(quiet.activity));
                        if let Err(failure) = outcome.map_err(|error| error.to_string()) {
                            if failure != warned {
                                log::warn!("the idle sandbox runs on: {failure}");
                            }
                            warned = failure;
                            std::thread::sleep(RETRY);
                        }
                    }
                    None => {}
                }
                since = Instant::now();
            }
        };
        spawn_thread::<()>(watch).map(drop)
    }
}

impl Sample {
    fn is_like(self, last: Self) -> bool {
        let used = self.processor_time.abs_diff(last.processor_time);
        self.activity == last.activity && used <= (self.at - last.at) / BUSY
    }
}

/// `None` while it is suspended, or has an exec or a container that has yet to start.
fn sample(guest: &Guest) -> Result<Option<Sample>> {
    let turn = guest.agent.turn();
    let containers = guest.live_containers();
    let is_starting = (containers.iter()).any(|(_, it)| !it.is_started || it.waiting.is_some());
    let traffic = guest.snapshots()?.traffic()?;
    let Some(traffic) = traffic.filter(|_| !is_starting && !guest.processes.has_execs()) else {
        return Ok(None);
    };
    let mut processor_time = Duration::ZERO;
    for (key, _) in containers {
        let stats = stats_in(turn.call(Request::Stats(key))?)?;
        let stats: Stats = stats.parse().map_err(Error::Agent)?;
        processor_time += Duration::from_nanos(stats.cpu.usage.total);
    }
    let calls = guest.agent.activity();
    Ok(Some(Sample {
        at: Instant::now(),
        activity: Activity { calls, traffic },
        processor_time,
    }))
}
