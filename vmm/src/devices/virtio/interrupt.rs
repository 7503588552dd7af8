//! How a device gets its driver's attention.

use std::io;
use std::sync::{Arc, Mutex};

use kvm_ioctls::VmFd;

pub trait Interrupt: Send + Sync {
    fn raise(&self) -> io::Result<()>;
}

/// A line of KVM's interrupt controller, raised by the device's own thread. An irqfd would leave
/// all but an MSI to a kernel worker, which is one more thread to wake for each request.
pub struct IrqLine {
    /// Two pulses that overlapped would make one edge.
    vm: Mutex<Arc<VmFd>>,
    number: u32,
}

impl IrqLine {
    pub fn new(vm: Arc<VmFd>, number: u32) -> Self {
        let vm = Mutex::new(vm);
        Self { vm, number }
    }
}

impl Interrupt for IrqLine {
    fn raise(&self) -> io::Result<()> {
        let vm = self.vm.lock().expect("a device thread panicked");
        vm.set_irq_line(self.number, true)?;
        Ok(vm.set_irq_line(self.number, false)?)
    }
}
