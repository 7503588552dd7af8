//! Boots a guest that no bundle has touched, and saves it.

use std::path::Path;

use runtier_container::channel::Channel;
use runtier_container::{Child, Context, sys};
use runtier_network::Uplink;
use runtier_vmm::Image;
use runtier_vmm::vsock::Offers;
use rustix::mount::{MountPropagationFlags, mount_change};
use rustix::process::{Signal, set_parent_process_death_signal};
use serde::{Deserialize, Serialize};

use super::key::Key;
use crate::config::VmConfig;
use crate::vm::error::Result;
use crate::vm::host::Equipment;
use crate::vm::share;
use crate::vm::supervisor::{Origin, Sockets, power_on};

#[derive(Debug, Serialize, Deserialize)]
pub enum Failure {
    /// No guest would come up without a template either.
    Boot(String),
    Save(String),
}

/// Works in a child with namespaces of its own, which mounts on `dir`. The caller must have one thread.
pub fn build(
    equipment: &Equipment,
    key: &Key,
    config: &VmConfig,
    dir: &Path,
    image: &Image,
) -> Result<Result<(), Failure>> {
    let (ours, theirs) = Channel::pair()?;
    let namespaces = libc::CLONE_NEWNS | libc::CLONE_NEWNET;
    let Some(pid) = sys::fork(namespaces.cast_unsigned()).action("fork")? else {
        let outcome = boot_and_save(equipment, key, config, dir, image);
        let _ = theirs.send(&outcome.unwrap_or_else(|error| Err(Failure::Boot(error.to_string()))));
        sys::exit(0);
    };
    drop(theirs);
    let _builder = Child::adopt(pid)?;
    let died = || Err(Failure::Save("its process was killed".into()));
    Ok(ours.receive()?.map_or_else(died, |(outcome, _)| outcome))
}

fn boot_and_save(
    equipment: &Equipment,
    key: &Key,
    config: &VmConfig,
    dir: &Path,
    image: &Image,
) -> Result<Result<(), Failure>> {
    set_parent_process_death_signal(Some(Signal::KILL)).action("tie the guest to the runtime")?;
    let private = MountPropagationFlags::PRIVATE | MountPropagationFlags::REC;
    mount_change("/", private).action("keep mounts from the host")?;
    let (_uplink, _loopback, tap) = Uplink::open(true)?;
    share::enter(dir, &[])?;
    let sockets = Sockets {
        offers: Offers::pair().action("create a socket pair")?,
        tap,
        disk: None,
    };
    let origin = Origin::kernel(key.size, key.platform.most, config);
    let (_vmm, _agent, hardware) =
        power_on(equipment.try_clone()?, origin, sockets, key.size, drop)?;
    let controller = hardware.controller();
    let saved = controller.pause().and_then(|()| controller.save(image));
    Ok(saved.map_err(|error| Failure::Save(error.to_string())))
}
