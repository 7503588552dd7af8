//! A machine, and how a new one boots.

mod parts;
mod restore;
#[cfg(any(test, feature = "rig"))]
pub mod rig;
mod running;
mod save;

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use kvm_ioctls::Kvm;

pub use self::restore::{Suspension, processor_fingerprint};

use self::parts::{Parts, devices, vsock};
use crate::devices::virtio::{IrqLine, Worker};
use crate::devices::{Bus, balloon, fs, mem};
use crate::error::During;
use crate::memory::Ram;
use crate::vcpu::Vcpus;
use crate::{Config, Error, Resources, arch, probe};
use parts::Blank;

/// The console shows only emergencies, until a panic makes it verbose. Expedited RCU spares
/// the guest a wait of several ticks in each mount, namespace and cgroup operation.
const BASE_CMDLINE: &str = "loglevel=1 panic=-1 oops=panic rcupdate.rcu_expedited=1";

/// A guest that is ready for its first instruction, or for its next.
pub struct Machine {
    processor: arch::Processor,
    vcpus: Vcpus,
    bus: Arc<Bus>,
    workers: Vec<Worker>,
    control: Option<OwnedFd>,
    pagemap: File,
    /// Whether its devices have let another guest take its place.
    has_given_way: bool,
    /// Closing it would disconnect the interrupts.
    platform: arch::Platform,
    /// Last, so that it is unmapped only once KVM is done with it.
    ram: Ram,
}

impl Machine {
    /// Does all the set-up, and starts no thread. KVM ties the machine to the calling process.
    pub fn new(config: Config, resources: Resources) -> Result<Self, Error> {
        let kvm = probe::into_kvm(resources.kvm);
        let processor = arch::Processor::supported_by(&kvm)?;
        config.validate(arch::max_memory_mib(processor.address_limit()))?;

        let ram = Ram::map(&config, processor.address_limit())?;
        let vsock = vsock(resources.offers)?;
        let mut devices = devices(vsock, Some(resources.tap), resources.disk, &ram)?;
        devices.push(Box::new(fs::Fs::new(resources.files)?));
        let parts = Parts {
            processor,
            config,
            ram,
            devices,
        };
        let (kernel, initrd) = (File::from(resources.kernel), File::from(resources.initrd));
        let links = [resources.console, resources.control, resources.pagemap];
        parts.assemble(&kvm, links, resources.executions, |blank| {
            let cmdline = [
                BASE_CMDLINE,
                arch::CMDLINE,
                balloon::CMDLINE,
                fs::CMDLINE,
                mem::CMDLINE,
                &format!("maxcpus={}", blank.config.vcpus),
            ];
            let linux = arch::Linux {
                kernel,
                initrd,
                cmdline: cmdline.join(" "),
                vcpus: blank.config.max_vcpus,
                devices: blank.bus.device_count(),
            };
            let entry = arch::load_linux(&blank.ram.at_boot, linux)?;
            arch::start_at(&blank.vcpus[0], entry)
        })
    }
}

/// KVM's machine, which the kernel removes when its last descriptor is closed.
impl AsFd for Machine {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: `platform` owns it, and lives as long as `self`.
        unsafe { BorrowedFd::borrow_raw(self.platform.vm.as_raw_fd()) }
    }
}

impl Parts {
    pub fn assemble(
        mut self,
        kvm: &Kvm,
        [console, control, pagemap]: [OwnedFd; 3],
        executions: Option<OwnedFd>,
        prime: impl FnOnce(Blank<'_>) -> Result<(), Error>,
    ) -> Result<Machine, Error> {
        let vm = Arc::new(kvm.create_vm().during("create a KVM guest")?);
        self.ram.give_to(&vm)?;
        let line = |irq| Box::new(IrqLine::new(vm.clone(), arch::line_of(irq))) as _;
        let (bus, workers) = Bus::new(&self.ram.all, console, executions, self.devices, line)?;
        let (count, connect) = (self.config.max_vcpus, || bus.connect(&vm));
        let (platform, vcpus) = arch::Platform::build(vm.clone(), &self.processor, count, connect)?;
        prime(Blank {
            processor: &self.processor,
            config: &self.config,
            ram: &self.ram,
            platform: &platform,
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
            pagemap: pagemap.into(),
            has_given_way: false,
            platform,
            ram: self.ram,
        })
    }
}
