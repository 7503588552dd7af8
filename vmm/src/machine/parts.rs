//! Puts a machine together, whether it is to boot or to carry on from an image.

use std::os::fd::OwnedFd;

use kvm_ioctls::VcpuFd;

use crate::devices::Bus;
use crate::devices::balloon::Balloon;
use crate::devices::block::Block;
use crate::devices::mem::Mem;
use crate::devices::net::Net;
use crate::devices::rng::Rng;
use crate::devices::virtio::Device;
use crate::devices::vsock::Vsock;
use crate::error::During;
use crate::memory::Ram;
use crate::{Config, Error, arch};

/// All that is made without KVM.
pub struct Parts {
    pub processor: arch::Processor,
    pub config: Config,
    pub ram: Ram,
    pub devices: Vec<Box<dyn Device>>,
}

/// A machine whose registers have yet to be set.
pub struct Blank<'a> {
    pub processor: &'a arch::Processor,
    pub config: &'a Config,
    pub ram: &'a Ram,
    pub platform: &'a arch::Platform,
    pub bus: &'a Bus,
    pub vcpus: &'a [VcpuFd],
}

pub fn vsock(offers: OwnedFd) -> Result<Vsock, Error> {
    Vsock::new(offers).during("set up virtio-vsock")
}

/// All but virtio-fs, which comes last because its state ends an image. The order gives each its
/// address, so it is part of that format.
pub fn devices(
    vsock: Vsock,
    tap: Option<OwnedFd>,
    disk: Option<OwnedFd>,
    ram: &Ram,
) -> Result<Vec<Box<dyn Device>>, Error> {
    let mut devices: Vec<Box<dyn Device>> =
        vec![Box::new(Rng), Box::new(vsock), Box::new(Balloon::default())];
    if let Some(tap) = tap {
        devices.push(Box::new(Net::on_tap(tap).during("set up the tap")?));
    }
    if let Some(disk) = disk {
        devices.push(Box::new(Block::new(disk).during("set up the disk")?));
    }
    if let Some(region) = ram.region() {
        devices.push(Box::new(Mem(region)));
    }
    Ok(devices)
}
