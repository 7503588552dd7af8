//! An output-only 16550 UART for the kernel's last words. `vm-superio` holds its state.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use vm_superio::Trigger;
use vm_superio::serial::{NoEvents, SerialState};
use vmm_sys_util::eventfd::{EFD_CLOEXEC, EFD_NONBLOCK, EventFd};

pub const REGISTERS: u8 = 8;

pub struct Serial(vm_superio::Serial<Interrupt, NoEvents, Lossy>);

impl Serial {
    pub fn new(console: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&console, true)?;
        let interrupt = Interrupt(EventFd::new(EFD_CLOEXEC | EFD_NONBLOCK)?.into());
        Ok(Self(vm_superio::Serial::new(
            interrupt,
            Lossy(Arc::new(console.into())),
        )))
    }

    pub fn interrupt(&self) -> &EventFd {
        &self.0.interrupt_evt().0
    }

    pub fn state(&self) -> SerialState {
        self.0.state()
    }

    /// Raises the interrupt again if it was pending.
    pub fn restore(&mut self, state: &SerialState) -> Result<(), impl ToString + use<>> {
        let (interrupt, console) = (self.0.interrupt_evt().clone(), self.0.writer().clone());
        vm_superio::Serial::from_state(state, interrupt, NoEvents, console).map(|new| self.0 = new)
    }

    pub fn read(&mut self, register: u8) -> u8 {
        self.0.read(register)
    }

    pub fn write(&mut self, register: u8, value: u8) {
        // Only a lost interrupt can fail this, and kernel messages do not wait for one.
        let _ = self.0.write(register, value);
    }
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SerialState")]
pub struct SerialFields {
    baud_divisor_low: u8,
    baud_divisor_high: u8,
    interrupt_enable: u8,
    interrupt_identification: u8,
    line_control: u8,
    line_status: u8,
    modem_control: u8,
    modem_status: u8,
    scratch: u8,
    in_buffer: Vec<u8>,
}

#[derive(Clone)]
struct Interrupt(Arc<EventFd>);

impl Trigger for Interrupt {
    type E = io::Error;

    fn trigger(&self) -> io::Result<()> {
        self.0.write(1)
    }
}

/// Drops what the pipe will not take, as a real line would: a vCPU must never wait for a reader.
#[derive(Clone)]
struct Lossy(Arc<File>);

impl Write for Lossy {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.0.write(bytes).unwrap_or(bytes.len()))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    #[test]
    fn a_flood_that_nobody_reads_keeps_its_start_and_does_not_block() {
        let (mut reader, writer) = io::pipe().unwrap();
        let mut serial = Serial::new(writer.into()).unwrap();
        let flood = b"panic\n".repeat(20_000);
        flood.iter().for_each(|&byte| serial.write(0, byte));
        drop(serial);
        let mut kept = Vec::new();
        reader.read_to_end(&mut kept).unwrap();
        assert!(!kept.is_empty() && kept.len() < flood.len() && flood.starts_with(&kept));
    }
}
