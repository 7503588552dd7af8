//! Puts a machine together.

mod running;
mod snapshot;
#[cfg(test)]
mod tests;

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use kvm_ioctls::{Kvm, VmFd};

pub use self::snapshot::processor_fingerprint;
use crate::devices::balloon::{self, Balloon};
use crate::devices::virtio::{Device, Worker};
use crate::devices::{Bus, block::Block, fs::Fs, mem, net::Net, rng::Rng, vsock::Vsock};
use crate::error::During;
use crate::memory::Ram;
use crate::vcpu::Vcpus;
use crate::{Config, Error, Resources, Stop, arch, probe};

/// The console shows only emergencies, until a panic makes it verbose. Expedited RCU spares
/// the guest a wait of several ticks in each mount, namespace and cgroup operation.
const BASE_CMDLINE: &str = "loglevel=1 panic=-1 oops=panic rcupdate.rcu_expedited=1";

pub(crate) type Outcome = Result<Stop, Error>;

/// A guest that is ready for its first instruction, or for its next.
pub struct Machine {
    processor: arch::Processor,
    vcpus: Vcpus,
    bus: Arc<Bus>,
    workers: Vec<Worker>,
    control: Option<OwnedFd>,
    /// Closing it would disconnect the interrupts.
    vm: VmFd,
    /// Last, so that it is unmapped only once KVM is done with it.
    ram: Ram,
}

impl Machine {
    /// Does all the set-up, and starts no thread. KVM ties the machine to the calling process.
    pub fn new(config: Config, resources: Resources) -> Result<Self, Error> {
        let kvm = probe::into_kvm(resources.kvm);
        let processor = arch::Processor::supported_by(&kvm)?;
        config.validate(processor.max_memory_mib())?;

        let mut ram = Ram::map(&config, processor.address_limit())?;
        let mut devices = devices(resources.offers, resources.tap, resources.disk, &ram)?;
        devices.push(Box::new(Fs::new(resources.share, resources.proc_self_fd)?));
        let vm = create_vm(&kvm, &mut ram)?;
        let (bus, workers) = Bus::new(&vm, &ram.all, resources.console, devices)?;
        let bus = Arc::new(bus);

        let cmdline = [
            BASE_CMDLINE,
            arch::CMDLINE,
            balloon::CMDLINE,
            mem::CMDLINE,
            &format!("maxcpus={}", config.vcpus),
            &bus.cmdline(),
            &config.cmdline,
        ];
        let (kernel, initrd) = (File::from(resources.kernel), File::from(resources.initrd));
        let entry = arch::load_linux(
            &ram.at_boot,
            kernel,
            initrd,
            &cmdline.join(" "),
            config.max_vcpus,
        )?;
        let vcpus = processor.create_vcpus(&vm, config.max_vcpus)?;
        arch::start_at(&vcpus[0], entry)?;

        Ok(Self {
            processor,
            vcpus: Vcpus::new(vcpus, config.vcpus, bus.clone(), ram.all.clone())?,
            bus,
            workers,
            control: resources.control,
            vm,
            ram,
        })
    }
}

fn create_vm(kvm: &Kvm, ram: &mut Ram) -> Result<VmFd, Error> {
    let vm = kvm.create_vm().during("create a KVM guest")?;
    ram.give_to(&vm)?;
    arch::set_up_platform(&vm)?;
    Ok(vm)
}

/// All but virtio-fs, which comes last because its state ends an image. The order gives each its
/// address, so it is part of that format.
fn devices(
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
    if let Some(mem) = ram.device() {
        devices.push(Box::new(mem));
    }
    Ok(devices)
}
