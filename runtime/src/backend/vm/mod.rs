//! The vm tier: a guest under KVM, in a jailed VMM.

mod create;
mod disk;
mod hardware;
mod machine;
mod power;
mod resize;
mod restore;
mod settings;
mod template;
mod vmm;
mod vmm_files;

use std::io;
use std::os::fd::OwnedFd;

pub use template::{Template, Templates};

use super::guest::GuestKind;
use super::guest::control::{Order, PATIENCE};
use super::guest::reach::ask;
use super::{Creation, OomEvents, Spawned};
use crate::host::large_files::LentFolder;
use crate::model::{Config, CreateOptions, Problem, Result};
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

    fn refit(
        &self,
        sandbox: &Container,
        change: impl FnOnce(&mut Roster),
        apply: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        resize::refit(sandbox, change, apply)
    }

    fn watch_oom(&self, container: &Container) -> Result<Box<dyn OomEvents>> {
        let (_, client) = ask(container, Order::WatchOom, PATIENCE)?;
        Ok(client.into_oom_events()?)
    }

    fn make_room(&self, sandbox: &Container) -> Result<()> {
        let size = resize::size_after(sandbox, Order::Size)?;
        let add = |roster: &mut Roster| {
            roster.copies_mib += size.ram_mib() + roster.disk_mib().unwrap_or(0);
        };
        resize::refit(sandbox, add, || Ok(()))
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

fn parts(roster: &Roster) -> Vec<Part> {
    let disk = roster.disk_mib().map(|_| Part::Disk);
    [Part::State, Part::Memory]
        .into_iter()
        .chain(disk)
        .collect()
}
