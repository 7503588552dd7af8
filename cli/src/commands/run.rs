use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use runtier_container::{Child, Exit, criu};
use runtier_runtime::Container;
use runtier_runtime::lifecycle;
use rustix::process::{getpid, set_child_subreaper};

use super::create::{Create, discard};
use super::start::start;
use crate::attach::Attached;
use crate::globals::Globals;
use crate::notify::Relay;

#[derive(Args)]
pub struct Run {
    /// Return once the container has started
    #[arg(short, long)]
    detach: bool,
    /// Do not delete the container when it exits
    #[arg(long)]
    keep: bool,
    /// Do not adopt the container's orphaned processes
    #[arg(long)]
    no_subreaper: bool,
    #[command(flatten)]
    create: Create,
}

impl Run {
    pub fn run(self, globals: &Globals, restore: Option<(PathBuf, criu::Options)>) -> Result<i32> {
        if !self.detach && !self.no_subreaper {
            set_child_subreaper(Some(getpid())).context("become a subreaper")?;
        }
        let (mut container, child, attached) =
            self.create.create(globals, self.detach, true, restore)?;
        let Some(attached) = attached else {
            start(&mut container).inspect_err(|_| discard(container))?;
            child.release();
            return Ok(0);
        };
        let exit = stay_with(&mut container, child, &attached);
        // First, since a process that outlives the first one may hold the output open.
        if !self.keep || exit.is_err() {
            discard(container);
        }
        attached.drain();
        Ok(exit?.status())
    }
}

fn stay_with(container: &mut Container, child: Child, attached: &Attached) -> Result<Exit> {
    let relay = Relay::listen(container)?;
    lifecycle::start(container)?;
    if let Some(relay) = relay {
        std::thread::spawn(move || {
            relay
                .forward_ready(Some(getpid()))
                .inspect_err(|error| log::warn!("{error:#}"))
        });
    }
    attached.wait(child)
}
