use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use runtier_container::cgroup::Stats;
use runtier_runtime::Container;
use runtier_runtime::lifecycle;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use serde::Serialize;

use crate::globals::Globals;
use crate::output::print;

#[derive(Args)]
pub struct Events {
    /// The time between statistics, such as 500ms
    #[arg(long, default_value = "5s", value_parser = humantime::parse_duration)]
    interval: Duration,
    /// Print the statistics once, and exit
    #[arg(long)]
    stats: bool,
    id: String,
}

#[derive(Serialize)]
struct Event<'a> {
    r#type: &'a str,
    id: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    data: Option<Stats>,
}

impl Events {
    pub fn run(self, globals: &Globals) -> Result<()> {
        ensure!(
            !self.interval.is_zero(),
            "duration interval must be greater than 0"
        );
        let container = globals.container(&self.id)?;
        let process = container
            .process()?
            .with_context(|| format!("container with id {} is not running", self.id))?;
        if self.stats {
            return self.emit_stats(&container);
        }
        let mut oom = lifecycle::watch_oom(&container)?;
        let mut last = Instant::now();
        loop {
            let limit = Timespec::try_from(self.interval.saturating_sub(last.elapsed())).ok();
            let mut sources = [
                PollFd::new(&process, PollFlags::IN),
                PollFd::from_borrowed_fd(oom.as_fd(), PollFlags::IN),
            ];
            retry_on_intr(|| poll(&mut sources, limit.as_ref())).context("wait for events")?;
            // Asked first, so that the kill that ended the container is still reported.
            let exited = process.has_exited()?;
            if oom.take() {
                self.emit("oom", None)?;
            }
            if exited {
                return Ok(());
            }
            if last.elapsed() >= self.interval {
                last = Instant::now();
                self.emit_stats(&container)?;
            }
        }
    }

    fn emit_stats(&self, container: &Container) -> Result<()> {
        self.emit("stats", Some(lifecycle::stats(container)?))
    }

    fn emit(&self, r#type: &str, data: Option<Stats>) -> Result<()> {
        let status = print(serde_json::to_string(&Event {
            r#type,
            id: &self.id,
            data,
        })?)?;
        ensure!(status == 0, "the reader of the events has gone");
        Ok(())
    }
}
