//! The threads that run the guest's processors.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::atomic::{AtomicU8, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};

use kvm_ioctls::{VcpuExit, VcpuFd};
use vm_memory::GuestMemoryMmap;
use vmm_sys_util::signal::{self, Killable, SIGRTMIN};

use crate::devices::Bus;
use crate::error::During;
use crate::stop::Outcome;
use crate::{Error, Stop, arch};

/// A signal with a handler, even an empty one, makes `KVM_RUN` return.
fn install_kick_handler() -> Result<(), Error> {
    extern "C" fn interrupt(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}
    signal::register_signal_handler(SIGRTMIN(), interrupt).during("install the vCPU signal handler")
}

struct Vcpu {
    fd: Mutex<VcpuFd>,
    /// KVM's `immediate_exit`, which lives as long as `fd`. While it is set, `KVM_RUN` completes the
    /// instruction that it last left off at and returns, so a kick cannot come too early.
    leave: &'static AtomicU8,
}

impl Vcpu {
    fn new(mut fd: VcpuFd) -> Arc<Self> {
        // SAFETY: the byte is in a mapping that `fd` owns and never moves, and nothing else in this
        // process uses it. The reference does not leave this structure.
        let leave = unsafe { AtomicU8::from_ptr(&raw mut fd.get_kvm_run().immediate_exit) };
        let fd = Mutex::new(fd);
        Arc::new(Self { fd, leave })
    }

    /// Returns nothing if it was asked to leave, and can then carry on later.
    fn run(&self, bus: &Bus, memory: &GuestMemoryMmap) -> Option<Outcome> {
        let mut fd = self.fd.lock().unwrap();
        // The process may have inherited a mask that blocks everything.
        signal::unblock_signal(SIGRTMIN()).expect("SIGRTMIN is a valid signal");
        loop {
            match fd.run() {
                Ok(exit) => match serve(exit, bus, memory).transpose() {
                    None => {}
                    outcome => return outcome,
                },
                Err(error) => match error.errno() {
                    libc::EINTR if self.leave.load(Ordering::SeqCst) != 0 => return None,
                    libc::EINTR | libc::EAGAIN => {}
                    libc::EFAULT => return Some(Ok(Stop::MemoryFault)),
                    // On arm64, an access to a device that KVM cannot decode.
                    libc::ENOSYS => return Some(Ok(Stop::KvmInternalError)),
                    _ => return Some(Err(error).during("run a vCPU")),
                },
            }
        }
    }
}

/// Every vCPU that the guest may ever have. One without a thread runs nothing, whatever it is sent.
pub struct Vcpus {
    /// Shared, so that a vCPU is not lost with a thread that fails to start.
    all: Vec<Arc<Vcpu>>,
    present: u8,
    bus: Arc<Bus>,
    memory: GuestMemoryMmap,
    /// One for each that is present, or none while they are paused. Each tells if the guest ended.
    threads: Vec<JoinHandle<bool>>,
    ended: bool,
}

impl Vcpus {
    /// They start out paused.
    pub fn new(
        all: Vec<VcpuFd>,
        present: u8,
        bus: Arc<Bus>,
        memory: GuestMemoryMmap,
    ) -> Result<Self, Error> {
        install_kick_handler()?;
        Ok(Self {
            all: all.into_iter().map(Vcpu::new).collect(),
            present,
            bus,
            memory,
            threads: Vec::new(),
            ended: false,
        })
    }

    pub fn possible(&self) -> u8 {
        self.all.len().try_into().expect("at most MAX_VCPUS")
    }

    pub fn present(&self) -> u8 {
        self.present
    }

    pub fn is_paused(&self) -> bool {
        self.threads.is_empty()
    }

    pub fn add(&mut self, total: u8, report: &mpsc::Sender<Outcome>) -> io::Result<()> {
        while self.present < total {
            if !self.is_paused() {
                self.start(self.present, report)?;
            }
            self.present += 1;
        }
        Ok(())
    }

    /// Starts them all, or leaves them all paused.
    pub fn resume(&mut self, report: &mpsc::Sender<Outcome>) -> io::Result<()> {
        if !self.is_paused() {
            return Ok(());
        }
        self.check_alive()?;
        // The boot vCPU goes last, so the guest never waits for a thread that failed to start.
        (0..self.present)
            .rev()
            .try_for_each(|index| self.start(index, report))
            .inspect_err(|_| self.pause())
    }

    fn start(&mut self, index: u8, report: &mpsc::Sender<Outcome>) -> io::Result<()> {
        let vcpu = self.all[usize::from(index)].clone();
        let (bus, memory, report) = (self.bus.clone(), self.memory.clone(), report.clone());
        vcpu.leave.store(0, Ordering::SeqCst);
        let thread = thread::Builder::new()
            .name(format!("vcpu{index}"))
            .spawn(move || {
                let outcome = vcpu.run(&bus, &memory);
                outcome.map(|outcome| report.send(outcome)).is_some()
            });
        self.threads.push(thread?);
        Ok(())
    }

    /// Ends their threads.
    pub fn pause(&mut self) {
        for vcpu in &self.all[..self.present.into()] {
            vcpu.leave.store(1, Ordering::SeqCst);
        }
        for thread in &self.threads {
            let _ = thread.kill(SIGRTMIN());
        }
        for thread in self.threads.drain(..) {
            self.ended |= thread.join().expect("a vCPU thread panicked");
        }
    }

    /// Shows `look` those that are present. They must be paused.
    pub fn inspect<T>(&self, look: impl FnOnce(&[&VcpuFd]) -> io::Result<T>) -> io::Result<T> {
        self.check_alive()?;
        let present = self.all[..self.present.into()].iter();
        let locked: Vec<_> = present.map(|vcpu| vcpu.fd.lock().unwrap()).collect();
        look(&locked.iter().map(|fd| &**fd).collect::<Vec<_>>())
    }

    fn check_alive(&self) -> io::Result<()> {
        if self.ended {
            return Err(io::Error::other("the guest has stopped"));
        }
        Ok(())
    }
}

/// Does what the guest needs of the VMM.
fn serve(exit: VcpuExit<'_>, bus: &Bus, memory: &GuestMemoryMmap) -> Result<Option<Stop>, Error> {
    match exit {
        VcpuExit::IoIn(port, data) => bus.read_port(port, data),
        VcpuExit::IoOut(port, data) => bus.write_port(port, data),
        VcpuExit::MmioRead(address, data) => match arch::port_at(address) {
            Some(port) => bus.read_port(port, data),
            None => bus.read_mmio(address, data),
        },
        VcpuExit::MmioWrite(address, data) => match arch::port_at(address) {
            Some(port) => bus.write_port(port, data),
            None => bus.write_mmio(address, data)?,
        },
        VcpuExit::MemoryFault { .. } => return Ok(Some(Stop::MemoryFault)),
        VcpuExit::InternalError => return Ok(Some(Stop::KvmInternalError)),
        VcpuExit::FailEntry(hardware_reason, _) => {
            return Ok(Some(Stop::EntryFailed { hardware_reason }));
        }
        other => {
            let unexpected = || Stop::UnexpectedExit(format!("{other:?}"));
            return Ok(Some(
                arch::stop_of(&other, memory).unwrap_or_else(unexpected),
            ));
        }
    }
    Ok(None)
}
