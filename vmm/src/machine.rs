//! Puts a machine together and runs it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use kvm_ioctls::VmFd;
use rustix::net::{Shutdown, shutdown};

use crate::control::{self, Order, Refusal};
use crate::devices::balloon::{self, Balloon};
use crate::devices::virtio::{Device, Worker};
use crate::devices::{Bus, block::Block, fs::Fs, mem, net::Net, rng::Rng, vsock::Vsock};
use crate::error::During;
use crate::memory::Ram;
use crate::vcpu::{self, Vcpus};
use crate::{Config, Error, Resources, Stop, arch, probe};

/// The console shows only emergencies, until a panic makes it verbose. Expedited RCU spares
/// the guest a wait of several ticks in each mount, namespace and cgroup operation.
const BASE_CMDLINE: &str = "loglevel=1 panic=-1 oops=panic rcupdate.rcu_expedited=1";

pub(crate) type Outcome = Result<Stop, Error>;

/// A guest that is loaded and ready for its first instruction.
pub struct Machine {
    vcpus: Vcpus,
    boot_vcpus: u8,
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

        let mut ram = Ram::map(&config, &processor)?;
        let vm = kvm.create_vm().during("create a KVM guest")?;
        ram.give_to(&vm)?;
        arch::set_up_platform(&vm)?;

        let mut devices: Vec<Box<dyn Device>> = vec![
            Box::new(Rng),
            Box::new(Vsock::new(resources.offers).during("set up virtio-vsock")?),
            Box::new(Fs::new(resources.share, resources.proc_self_fd)?),
            Box::new(Balloon::default()),
        ];
        if let Some(tap) = resources.tap {
            devices.push(Box::new(Net::on_tap(tap).during("set up the tap")?));
        }
        if let Some(disk) = resources.disk {
            devices.push(Box::new(Block::new(disk).during("set up the disk")?));
        }
        if let Some(mem) = ram.device() {
            devices.push(Box::new(mem));
        }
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
        // All of them now: the requests that make a vCPU could also give it nested virtualization,
        // so a confined VMM must not have them.
        let vcpus = (0..config.max_vcpus)
            .map(|index| processor.create_vcpu(&vm, index, config.max_vcpus, entry))
            .collect::<Result<_, _>>()?;
        vcpu::install_kick_handler()?;

        Ok(Self {
            vcpus: Vcpus::new(vcpus, bus.clone(), ram.all.clone()),
            boot_vcpus: config.vcpus,
            bus,
            workers,
            control: resources.control,
            vm,
            ram,
        })
    }

    /// Runs the guest on a thread per vCPU and per device, and returns once they have all ended.
    ///
    /// A guest that breaks a device's protocol is stopped with [`Error::Device`].
    pub fn run(mut self) -> Outcome {
        let (report, outcomes) = mpsc::channel();
        let mut workers = Vec::new();
        let outcome = self.start(&report, &mut workers).and_then(|()| {
            self.obey_during(&report, || outcomes.recv().expect("we hold a sender"))
        });

        // In this order, the devices see everything that the guest ever sent.
        self.vcpus.stop();
        self.bus.stop_workers();
        for worker in workers {
            worker.join().expect("a device thread panicked");
        }
        outcome
    }

    fn start(
        &mut self,
        report: &mpsc::Sender<Outcome>,
        workers: &mut Vec<JoinHandle<()>>,
    ) -> Result<(), Error> {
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
        // The boot vCPU goes last, so the guest never waits for a thread that failed to start.
        (0..self.boot_vcpus.into())
            .rev()
            .try_for_each(|index| self.vcpus.start(index, report))
            .during("start a vCPU thread")
    }

    /// Serves the [`Controller`](crate::Controller), if there is one, for as long as `wait` takes.
    fn obey_during(
        &mut self,
        report: &mpsc::Sender<Outcome>,
        wait: impl FnOnce() -> Outcome,
    ) -> Outcome {
        let Some(socket) = self.control.take() else {
            return wait();
        };
        thread::scope(|scope| {
            thread::Builder::new()
                .name("control".into())
                .spawn_scoped(scope, || {
                    control::serve(&socket, |order| self.obey(order, report))
                })
                .during("start the control thread")?;
            let outcome = wait();
            // This fails only for what is not a socket, and then the thread has ended already.
            let _ = shutdown(&socket, Shutdown::Both);
            outcome
        })
    }

    fn obey(&mut self, order: Order, report: &mpsc::Sender<Outcome>) -> Result<u64, Refusal> {
        let within = |asked, limit| {
            if asked <= limit {
                Ok(())
            } else {
                Err(Refusal::PastLimit(limit))
            }
        };
        match order {
            Order::GetMemory => Ok(self.ram.total_mib()),
            Order::SetMemory { total_mib } => {
                within(total_mib, self.ram.max_mib())?;
                self.ram
                    .request(&self.vm, total_mib)
                    .and_then(|aim| self.bus.announce_config(mem::NAME).map(|()| aim))
                    .map_err(Refusal::Failed)
            }
            Order::AddVcpus { total } => {
                within(total, self.vcpus.count() as u64)?;
                while (self.vcpus.started() as u64) < total {
                    let next = self.vcpus.started();
                    self.vcpus.start(next, report).map_err(Refusal::Failed)?;
                }
                Ok(total)
            }
        }
    }
}
