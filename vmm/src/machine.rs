//! Puts a machine together and runs it.

use std::fs::File;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use kvm_bindings::kvm_userspace_memory_region;
use kvm_ioctls::{VcpuFd, VmFd};
use vm_memory::{GuestMemory, GuestMemoryMmap, GuestMemoryRegion};

use crate::devices::virtio::{Device, Worker};
use crate::devices::{Bus, block::Block, fs::Fs, net::Net, rng::Rng, vsock::Vsock};
use crate::error::During;
use crate::{Config, Error, Resources, Stop, arch, probe, vcpu};

/// The console shows only emergencies, until a panic makes it verbose. Expedited RCU spares
/// the guest a wait of several ticks in each mount, namespace and cgroup operation.
const BASE_CMDLINE: &str = "loglevel=1 panic=-1 oops=panic rcupdate.rcu_expedited=1";

type Outcome = Result<Stop, Error>;

/// A guest that is loaded and ready for its first instruction.
pub struct Machine {
    vcpus: Vec<VcpuFd>,
    bus: Arc<Bus>,
    workers: Vec<Worker>,
    /// Closing it would disconnect the interrupts.
    _vm: VmFd,
    /// Last, so that it is unmapped only once KVM is done with it.
    memory: GuestMemoryMmap,
}

impl Machine {
    /// Does all the set-up, and starts no thread. KVM ties the machine to the calling process.
    pub fn new(config: Config, resources: Resources) -> Result<Self, Error> {
        let kvm = probe::into_kvm(resources.kvm);
        let processor = arch::Processor::supported_by(&kvm)?;
        config.validate(processor.max_memory_mib())?;

        let memory = GuestMemoryMmap::from_ranges(&arch::ram_ranges(config.memory_mib))
            .map_err(Error::MapMemory)?;
        let vm = kvm.create_vm().during("create a KVM guest")?;
        register_memory(&vm, &memory)?;
        arch::set_up_platform(&vm)?;

        let mut devices: Vec<Box<dyn Device>> = vec![
            Box::new(Rng),
            Box::new(Vsock::new(resources.offers).during("set up virtio-vsock")?),
            Box::new(Fs::new(resources.share, resources.proc_self_fd)?),
        ];
        if let Some(tap) = resources.tap {
            devices.push(Box::new(Net::on_tap(tap).during("set up the tap")?));
        }
        if let Some(disk) = resources.disk {
            devices.push(Box::new(Block::new(disk).during("set up the disk")?));
        }
        if resources.control.is_some()
            || (config.max_memory_mib, config.max_vcpus) != (config.memory_mib, config.vcpus)
        {
            return Err(std::io::ErrorKind::Unsupported).during("give a guest room to grow");
        }
        let (bus, workers) = Bus::new(&vm, &memory, resources.console, devices)?;

        let cmdline = format!(
            "{BASE_CMDLINE} {} {} {}",
            arch::CMDLINE,
            bus.cmdline(),
            config.cmdline
        );
        let (kernel, initrd) = (File::from(resources.kernel), File::from(resources.initrd));
        let entry = arch::load_linux(&memory, kernel, initrd, &cmdline, config.vcpus)?;
        let vcpus = (0..config.vcpus)
            .map(|index| processor.create_vcpu(&vm, index, config.vcpus, entry))
            .collect::<Result<_, _>>()?;
        vcpu::install_kick_handler()?;

        Ok(Self {
            vcpus,
            bus: Arc::new(bus),
            workers,
            _vm: vm,
            memory,
        })
    }

    /// Runs the guest on a thread per vCPU and per device, and returns once they have all ended.
    ///
    /// A guest that breaks a device's protocol is stopped with [`Error::Device`].
    pub fn run(mut self) -> Outcome {
        let (report, outcomes) = mpsc::channel();
        let mut vcpus = vcpu::Threads::default();
        let mut workers = Vec::new();
        let started = self.start(report, &mut vcpus, &mut workers);
        let outcome =
            started.and_then(|()| outcomes.recv().expect("a vCPU reports before it ends"));

        // In this order, the devices see everything that the guest ever sent.
        vcpus.stop();
        self.bus.stop_workers();
        for worker in workers {
            worker.join().expect("a device thread panicked");
        }
        outcome
    }

    fn start(
        &mut self,
        report: mpsc::Sender<Outcome>,
        vcpus: &mut vcpu::Threads,
        workers: &mut Vec<JoinHandle<()>>,
    ) -> Result<(), Error> {
        // The boot vCPU goes last, so the guest never waits for a thread that failed to start.
        for worker in self.workers.drain(..) {
            let report = report.clone();
            let thread = thread::Builder::new()
                .name(worker.name().into())
                .spawn(move || {
                    if let Err(error) = worker.run() {
                        let _ = report.send(Err(error));
                    }
                });
            workers.push(thread.during("start a device thread")?);
        }
        for (index, vcpu) in self.vcpus.drain(..).enumerate().rev() {
            vcpus.spawn(
                index,
                vcpu,
                self.bus.clone(),
                self.memory.clone(),
                report.clone(),
            )?;
        }
        Ok(())
    }
}

fn register_memory(vm: &VmFd, memory: &GuestMemoryMmap) -> Result<(), Error> {
    for (slot, region) in (0..).zip(memory.iter()) {
        let slot = kvm_userspace_memory_region {
            slot,
            flags: 0,
            guest_phys_addr: region.start_addr().0,
            memory_size: region.len(),
            userspace_addr: region.as_ptr() as u64,
        };
        // SAFETY: the regions do not overlap, and every thread that runs a vCPU holds the mapping.
        unsafe { vm.set_user_memory_region(slot) }.during("give the guest its memory")?;
    }
    Ok(())
}
