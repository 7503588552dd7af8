//! The guest's devices, and the bus that routes its accesses to them.

pub mod balloon;
pub mod block;
mod executions;
pub mod fs;
pub mod mem;
pub mod net;
pub mod rng;
mod serial;
mod snapshot;
pub mod virtio;
pub mod vsock;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

use kvm_ioctls::VmFd;
use vm_memory::GuestMemoryMmap;

use self::executions::Executions;
use self::serial::Serial;
pub use self::snapshot::BusState;
use self::virtio::{Device, Interrupt, Transport, Worker};
use crate::arch::{SLOT_SIZE, slots};
use crate::error::During;
use crate::{Error, arch};

/// What a read returns when nothing answers it.
const FLOATING: u8 = 0xff;

pub struct Bus {
    serial: Mutex<Serial>,
    virtio: Vec<Arc<Transport>>,
    executions: Option<Executions>,
}

impl Bus {
    /// Plugs the devices in, and returns the work that each needs a thread for.
    pub fn new(
        memory: &GuestMemoryMmap,
        console: OwnedFd,
        executions: Option<OwnedFd>,
        devices: Vec<Box<dyn Device>>,
        line: impl Fn(u32) -> Box<dyn Interrupt>,
    ) -> Result<(Self, Vec<Worker>), Error> {
        assert!(
            devices.len() <= arch::VIRTIO_IRQS.len(),
            "more devices than interrupt lines"
        );
        let serial = Serial::new(console).during("set up the serial console")?;
        let plug = |(device, (_, irq))| Transport::new(device, line(irq)).map(Arc::new);
        let virtio: io::Result<Vec<_>> = devices.into_iter().zip(slots()).map(plug).collect();
        let virtio = virtio.during("set up a virtio device")?;
        let worker = |transport: &Arc<Transport>| Worker::new(transport.clone(), memory.clone());
        let workers = virtio.iter().map(worker).collect();
        let bus = Self {
            serial: Mutex::new(serial),
            virtio,
            executions: executions.map(|pipe| Executions::new(pipe, memory)),
        };
        Ok((bus, workers))
    }

    /// Has KVM carry the console's interrupts and the drivers' notifications.
    pub fn connect(&self, vm: &VmFd) -> Result<(), Error> {
        vm.register_irqfd(self.serial.lock().unwrap().interrupt(), arch::SERIAL_IRQ)
            .during("connect the serial console")?;
        (self.virtio.iter().zip(slots()))
            .try_for_each(|(transport, (address, _))| transport.connect(vm, address))
            .during("connect a virtio device")
    }

    pub fn device_count(&self) -> usize {
        self.virtio.len()
    }

    /// Tells the driver of the device called `name`, if there is one, of a new configuration.
    pub fn announce_config(&self, name: &str) -> io::Result<()> {
        let device = self
            .virtio
            .iter()
            .find(|transport| transport.name() == name);
        device.map_or(Ok(()), |transport| transport.announce_config())
    }

    pub fn traffic(&self, quiet_port: u32) -> u64 {
        let count = |it: &Arc<Transport>| it.with_device(|device| device.traffic(quiet_port));
        self.virtio.iter().map(count).fold(0, u64::wrapping_add)
    }

    pub fn stop_workers(&self) {
        self.virtio.iter().for_each(|transport| transport.stop());
    }

    pub fn read_port(&self, port: u16, data: &mut [u8]) {
        match (serial_register(port), data) {
            (Some(register), [byte]) => *byte = self.serial.lock().unwrap().read(register),
            (_, data) => data.fill(FLOATING),
        }
    }

    pub fn write_port(&self, port: u16, data: &[u8]) {
        if let (Some(register), &[byte]) = (serial_register(port), data) {
            self.serial.lock().unwrap().write(register, byte);
        } else if let (executions::PORT, Some(executions), Ok(page)) =
            (port, &self.executions, data.try_into())
        {
            executions.report(u32::from_le_bytes(page));
        }
    }

    pub fn read_mmio(&self, address: u64, data: &mut [u8]) {
        match self.find(address) {
            Some((transport, offset)) => transport.read(offset, data),
            None => data.fill(FLOATING),
        }
    }

    pub fn write_mmio(&self, address: u64, data: &[u8]) -> Result<(), Error> {
        let Some((transport, offset)) = self.find(address) else {
            return Ok(());
        };
        transport
            .write(offset, data)
            .map_err(|cause| transport.failure(cause))
    }

    fn find(&self, address: u64) -> Option<(&Transport, u32)> {
        let offset = address.checked_sub(arch::MMIO_START)?;
        let transport = self.virtio.get(usize::try_from(offset / SLOT_SIZE).ok()?)?;
        Some((transport, u32::try_from(offset % SLOT_SIZE).ok()?))
    }
}

fn serial_register(port: u16) -> Option<u8> {
    let register = u8::try_from(port.checked_sub(arch::SERIAL_PORT)?).ok()?;
    (register < serial::REGISTERS).then_some(register)
}
