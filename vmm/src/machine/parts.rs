//! Puts a machine together, whether it is to boot or to carry on from an image.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use kvm_ioctls::{Kvm, VcpuFd, VmFd};

use super::Machine;
use crate::devices::virtio::Device;
use crate::devices::{
    Bus, balloon::Balloon, block::Block, mem::Mem, net::Net, rng::Rng, vsock::Vsock,
};
use crate::error::During;
use crate::memory::Ram;
use crate::vcpu::Vcpus;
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
    pub vm: &'a VmFd,
    pub bus: &'a Bus,
    pub vcpus: &'a [VcpuFd],
}

impl Parts {
    pub fn assemble(
        mut self,
        kvm: &Kvm,
        console: OwnedFd,
        control: OwnedFd,
        prime: impl FnOnce(Blank<'_>) -> Result<(), Error>,
    ) -> Result<Machine, Error> {
        let vm = kvm.create_vm().during("create a KVM guest")?;
        self.ram.give_to(&vm)?;
        arch::set_up_platform(&vm)?;
        let (bus, workers) = Bus::new(&self.ram.all, console, self.devices)?;
        bus.connect(&vm)?;
        let vcpus = self.processor.create_vcpus(&vm, self.config.max_vcpus)?;
        prime(Blank {
            processor: &self.processor,
            config: &self.config,
            ram: &self.ram,
            vm: &vm,
            bus: &bus,
            vcpus: &vcpus,
        })?;
        let bus = Arc::new(bus);
        Ok(Machine {
            processor: self.processor,
            vcpus: Vcpus::new(vcpus, self.config.vcpus, bus.clone(), self.ram.all.clone())?,
            bus,
            workers,
            control: Some(control),
            vm,
            ram: self.ram,
        })
    }
}

/// All but virtio-fs, which comes last because its state ends an image. The order gives each its
/// address, so it is part of that format.
pub fn devices(
    offers: OwnedFd,
    tap: Option<OwnedFd>,
    disk: Option<OwnedFd>,
    ram: &Ram,
) -> Result<Vec<Box<dyn Device>>, Error> {
    let mut devices: Vec<Box<dyn Device>> = vec![
        Box::new(Rng),
        Box::new(Vsock::new(offers).during("set up virtio-vsock")?),
        Box::new(Balloon::default()),
    ];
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
