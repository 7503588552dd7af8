//! The threads that run the guest's processors.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use kvm_ioctls::{VcpuExit, VcpuFd};
use vm_memory::GuestMemoryMmap;
use vmm_sys_util::signal::{self, Killable, SIGRTMIN};

use crate::devices::Bus;
use crate::error::During;
use crate::machine::Outcome;
use crate::{Error, Stop, arch};

/// A signal with a handler, even an empty one, makes `KVM_RUN` return.
pub fn install_kick_handler() -> Result<(), Error> {
    extern "C" fn interrupt(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}
    signal::register_signal_handler(SIGRTMIN(), interrupt).during("install the vCPU signal handler")
}

/// Every vCPU that the guest may ever have. One without a thread runs nothing, whatever it is sent.
pub struct Vcpus {
    /// Shared, so that a vCPU is not lost with a thread that fails to start.
    all: Vec<Arc<Mutex<VcpuFd>>>,
    bus: Arc<Bus>,
    memory: GuestMemoryMmap,
    stopping: Arc<AtomicBool>,
    threads: Vec<JoinHandle<()>>,
}

impl Vcpus {
    pub fn new(all: Vec<VcpuFd>, bus: Arc<Bus>, memory: GuestMemoryMmap) -> Self {
        Self {
            all: all.into_iter().map(Mutex::new).map(Arc::new).collect(),
            bus,
            memory,
            stopping: Arc::default(),
            threads: Vec::new(),
        }
    }

    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn started(&self) -> usize {
        self.threads.len()
    }

    pub fn start(&mut self, index: usize, report: &mpsc::Sender<Outcome>) -> io::Result<()> {
        let (vcpu, bus, memory) = (
            self.all[index].clone(),
            self.bus.clone(),
            self.memory.clone(),
        );
        let (stopping, report) = (self.stopping.clone(), report.clone());
        let thread = thread::Builder::new()
            .name(format!("vcpu{index}"))
            .spawn(move || {
                let mut vcpu = vcpu.lock().unwrap();
                // The process may have inherited a mask that blocks everything.
                signal::unblock_signal(SIGRTMIN()).expect("SIGRTMIN is a valid signal");
                while !stopping.load(Ordering::Acquire) {
                    if let Some(outcome) = run_once(&mut vcpu, &bus, &memory).transpose() {
                        let _ = report.send(outcome);
                        return;
                    }
                }
            });
        self.threads.push(thread?);
        Ok(())
    }

    pub fn stop(&mut self) {
        self.stopping.store(true, Ordering::Release);
        // A kick that lands just before a thread enters the guest is lost, so repeat it.
        while !self.threads.is_empty() {
            for thread in &self.threads {
                let _ = thread.kill(SIGRTMIN());
            }
            thread::sleep(Duration::from_micros(100));
            self.threads.retain(|thread| !thread.is_finished());
        }
    }
}

/// Runs the guest until it needs the VMM, and serves that need.
fn run_once(vcpu: &mut VcpuFd, bus: &Bus, memory: &GuestMemoryMmap) -> Result<Option<Stop>, Error> {
    let exit = match vcpu.run() {
        Err(error) if matches!(error.errno(), libc::EINTR | libc::EAGAIN) => return Ok(None),
        Err(error) if error.errno() == libc::EFAULT => return Ok(Some(Stop::MemoryFault)),
        result => result.during("run a vCPU")?,
    };
    match exit {
        VcpuExit::IoIn(port, data) => bus.read_port(port, data),
        VcpuExit::IoOut(port, data) => bus.write_port(port, data),
        VcpuExit::MmioRead(address, data) => bus.read_mmio(address, data),
        VcpuExit::MmioWrite(address, data) => bus.write_mmio(address, data)?,
        VcpuExit::Shutdown => return Ok(Some(arch::reset_reason(memory))),
        VcpuExit::MemoryFault { .. } => return Ok(Some(Stop::MemoryFault)),
        VcpuExit::InternalError => return Ok(Some(Stop::KvmInternalError)),
        VcpuExit::FailEntry(hardware_reason, _) => {
            return Ok(Some(Stop::EntryFailed { hardware_reason }));
        }
        other => return Ok(Some(Stop::UnexpectedExit(format!("{other:?}")))),
    }
    Ok(None)
}
