//! Boots a guest that no bundle has touched, saves it, and tries the result.

use std::fs::File;
use std::io;
use std::path::Path;
use std::sync::Arc;

use runtier_container::channel::Channel;
use runtier_container::{Child, Context, sys};
use runtier_jail::Start;
use runtier_network::{Layer, Restraint, Uplink};
use runtier_protocol::Request;
use runtier_vmm::vsock::Offers;
use runtier_vmm::{Budget, Controller, Image};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::key::Key;
use super::rehearsal;
use crate::admission::guest::files::Source;
use crate::backend::guest::share;
use crate::backend::guest::supervisor::{Agent, Sockets};
use crate::backend::vm::hardware::Hardware;
use crate::backend::vm::power::{Origin, power_on};
use crate::backend::vm::runner::Owner;
use crate::backend::vm::runner::Storage;
use crate::backend::vm::settings::{self, Settings};
use crate::backend::vm::vmm_files::VmmFiles;
use crate::model::guest_error::Result;
use crate::model::{Size, Tier, VmConfig};

#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    Start(String),
    Save(String),
}

/// Each step works in a child with namespaces of its own, which mounts on `dir`. The caller must have one thread.
pub struct TemplateBuilder<'a> {
    pub config: &'a VmConfig,
    pub vmm_files: &'a VmmFiles,
    pub key: &'a Key,
    pub dir: &'a Path,
}

impl TemplateBuilder<'_> {
    /// Returns the host's sysctls, if the guest has taken them all.
    pub fn build(&self, image: &Image) -> Result<Result<Option<Settings>, Failure>> {
        let origin = Origin::kernel(self.key.size, self.key.platform.most, self.config);
        let settings = settings::of_host();
        self.in_a_child(|| {
            // It grows last. A block that it had begun to use could not be a huge page in a clone.
            let as_booted = self.key.size.with_ram(0);
            let (owner, agent, hardware) = self.power_on(origin, as_booted, &[])?;
            let warnings = agent.launch(Request::Settings(settings.clone()))?;
            hardware.resize(self.key.size)?;
            let guest = owner.0.controller()?;
            let saved = guest.pause().and_then(|()| guest.save(image));
            Ok(saved.map(|()| warnings.is_empty().then_some(settings)))
        })
    }

    /// Starts a clone, runs a container in it and grows it, as a sandbox would. `notes` gets the
    /// pages that the container cost.
    pub fn try_out(&self, image: Image, notes: &File) -> Result<Result<(), Failure>> {
        let Size { vcpus, memory_mib } = self.key.size;
        let larger = Size {
            vcpus: vcpus + 1,
            memory_mib: memory_mib + 8,
        };
        let origin = Origin::new(Start::Rehearse(image), self.key.size, self.config);
        self.in_a_child(|| {
            let (plan, confinement) = rehearsal::plan(self.dir)?;
            let (owner, agent, hardware) = self.power_on(origin, self.key.size, &plan.sources)?;
            rehearsal::perform(&plan, &confinement, &agent)?;
            let noted = note_changes(&*owner.0.controller()?, notes);
            noted.action("find the pages that a clone uses")?;
            hardware.resize(larger.within(self.key.platform.most))?;
            Ok(Ok(()))
        })
    }

    fn in_a_child<T: Serialize + DeserializeOwned>(
        &self,
        work: impl FnOnce() -> Result<io::Result<T>>,
    ) -> Result<Result<T, Failure>> {
        let (ours, theirs) = Channel::pair()?;
        let namespaces = libc::CLONE_NEWNS | libc::CLONE_NEWNET;
        let Some(pid) = sys::fork(namespaces.cast_unsigned()).action("fork")? else {
            let _ = theirs.send(&match set_apart().and_then(|()| work()) {
                Ok(done) => done.map_err(|error| Failure::Save(error.to_string())),
                Err(error) => Err(Failure::Start(error.to_string())),
            });
            sys::exit(0);
        };
        drop(theirs);
        let _child = Child::adopt(pid)?;
        let died = || Err(Failure::Save("its process was killed".into()));
        Ok(ours.receive()?.map_or_else(died, |(outcome, _)| outcome))
    }

    fn power_on(
        &self,
        origin: Origin,
        size: Size,
        sources: &[Source],
    ) -> Result<(Owner, Arc<Agent>, Hardware)> {
        let (_, _, tap) = Uplink::open(Tier::Vm.name(), Layer::Ethernet, Restraint::OwnSources)?;
        share::enter(self.dir, sources)?;
        let sockets = Sockets {
            offers: Offers::pair().action("create a socket pair")?,
            tap,
        };
        let vmm_files = self.vmm_files.try_clone()?;
        power_on(vmm_files, origin, sockets, Storage::default(), size, drop)
    }
}

fn set_apart() -> Result<()> {
    set_parent_process_death_signal(Some(Signal::KILL)).action("tie the guest to the runtime")?;
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    Ok(mount_change("/", private).action("keep mounts from the host")?)
}

/// Only the notes of this snapshot are kept.
fn note_changes(guest: &Controller, notes: &File) -> io::Result<()> {
    let file = || memfd_create("trial", MemfdFlags::CLOEXEC);
    let (state, memory) = (file()?, file()?);
    let budget = Budget {
        changes_mib: u32::MAX,
        room_mib: u32::MAX,
    };
    guest.pause()?;
    guest.snapshot(&Image { state, memory }, notes, budget)?;
    guest.resume()
}
