//! The vm tier: a guest under KVM, in a jailed VMM.

mod create;
mod disk;
mod hardware;
mod machine;
mod power;
mod resize;
mod restore;
mod runner;
mod running;
mod settings;
pub mod snapshot;
mod succession;
mod suspension;
mod template;
mod vmm;
mod vmm_files;

use std::io;
use std::os::fd::{AsFd, OwnedFd};

pub use template::{Template, Templates};

use super::guest::GuestKind;
use super::guest::control::{Client, Order, PATIENCE};
use super::guest::reach::ask;
use super::{Creation, OomEvents, Spawned};
use crate::host::large_files::LentFolder;
use crate::model::{Config, CreateOptions, Layout, Problem, Result};
use crate::state::manifest::Part;
use crate::state::{Container, Roster};

pub struct Vm;

impl GuestKind for Vm {
    fn problems(&self, config: &Config) -> Vec<Problem> {
        vmm_files::problems(config)
    }

    fn spawn<'a>(&self, creation: Creation<'a>, options: CreateOptions) -> Result<Spawned<'a>> {
        create::spawn(creation, options)
    }

    fn check_member(&self, creation: Creation<'_>, layout: &Layout) -> Result<()> {
        snapshot::fork::check_member(creation, layout)
    }

    fn complete_pod(&self, creation: Creation<'_>, sandbox: &Container) -> Result<()> {
        snapshot::fork::complete_pod(creation, sandbox)
    }

    fn refit(
        &self,
        sandbox: &Container,
        change: impl FnOnce(&mut Roster),
        apply: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        resize::refit(sandbox, change, apply)
    }

    fn clean_up(&self, container: &Container) -> Result<()> {
        snapshot::recover(container)
    }

    fn watch_oom(&self, container: &Container) -> Result<Box<dyn OomEvents>> {
        let (_, client) = ask(container, Order::WatchOom, PATIENCE)?;
        Ok(client.into_oom_events()?)
    }

    fn make_room(&self, sandbox: &Container) -> Result<()> {
        resize::make_room_for_a_copy(sandbox)
    }

    fn lend(
        &self,
        folder: &mut LentFolder<'_>,
        roster: &Roster,
        generation: u64,
    ) -> io::Result<Vec<OwnedFd>> {
        let create = |part: Part| Ok(folder.create(part.name(generation))?.try_clone()?.into());
        parts(roster).into_iter().map(create).collect()
    }

    fn collect(&self, _: &mut LentFolder<'_>, roster: &Roster, _: u64) -> io::Result<Vec<Part>> {
        Ok(parts(roster))
    }
}

pub fn suspend(sandbox: &Container, config: &Config) -> Result<()> {
    let folder = suspension::folder(&config.vm)?;
    let client = Client::connect(sandbox.dir(), None)?;
    client.give(&Order::Suspend)?;
    client.send_descriptors([folder.as_fd()])?;
    Ok(client.report().map(drop)?)
}

pub fn wake(sandbox: &Container) -> Result<()> {
    ask(sandbox, Order::Wake, PATIENCE).map(drop)
}

fn parts(roster: &Roster) -> Vec<Part> {
    let disk = roster.disk_mib().map(|_| Part::Disk);
    [Part::State, Part::Memory]
        .into_iter()
        .chain(disk)
        .collect()
}
