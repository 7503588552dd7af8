//! Boots a guest that no bundle has touched, saves it, and tries the result.

use std::path::Path;

use runtier_container::channel::Channel;
use runtier_container::{Child, Context, sys};
use runtier_network::{Layer, Restraint, Uplink};
use runtier_vmm::vsock::Offers;
use runtier_vmm::{Controller, Image};
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

use super::key::Key;
use crate::backend::guest::share;
use crate::backend::guest::supervisor::Sockets;
use crate::backend::vm::power::{Origin, Storage, power_on};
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
    pub fn build(&self, image: &Image) -> Result<Result<(), Failure>> {
        let origin = Origin::kernel(self.key.size, self.key.platform.most, self.config);
        self.with_guest(origin, self.key.size, |guest| {
            guest.pause().and_then(|()| guest.save(image))
        })
    }

    /// Starts a clone and grows it, as a sandbox would.
    pub fn try_out(&self, image: Image) -> Result<Result<(), Failure>> {
        let Size { vcpus, memory_mib } = self.key.size;
        let larger = Size {
            vcpus: vcpus + 1,
            memory_mib: memory_mib + 8,
        };
        let origin = Origin::image(image, self.key.size, self.config);
        self.with_guest(origin, larger.within(self.key.platform.most), |_| Ok(()))
    }

    fn with_guest(
        &self,
        origin: Origin,
        size: Size,
        work: impl FnOnce(&Controller) -> std::io::Result<()>,
    ) -> Result<Result<(), Failure>> {
        let (ours, theirs) = Channel::pair()?;
        let namespaces = libc::CLONE_NEWNS | libc::CLONE_NEWNET;
        let Some(pid) = sys::fork(namespaces.cast_unsigned()).action("fork")? else {
            let _ = theirs.send(&match self.run(origin, size, work) {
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

    fn run<T>(&self, origin: Origin, size: Size, work: impl FnOnce(&Controller) -> T) -> Result<T> {
        set_parent_process_death_signal(Some(Signal::KILL))
            .action("tie the guest to the runtime")?;
        let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
        mount_change("/", private).action("keep mounts from the host")?;
        let (_uplink, _loopback, tap) =
            Uplink::open(Tier::Vm.name(), Layer::Ethernet, Restraint::OwnSources)?;
        share::enter(self.dir, &[])?;
        let sockets = Sockets {
            offers: Offers::pair().action("create a socket pair")?,
            tap,
        };
        let vmm_files = self.vmm_files.try_clone()?;
        let (owner, ..) = power_on(vmm_files, origin, sockets, Storage::default(), size, drop)?;
        Ok(work(&*owner.0.controller()?))
    }
}
