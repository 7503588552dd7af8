//! Tells apart the ways in which a guest resets.
//!
//! With `reboot=triple,panic_warm`, Linux ends in a triple fault both when it reboots and when it
//! panics, and first records in the BIOS data area whether the reboot is cold or warm. That gives
//! a panic notice without a device for it.

use kvm_ioctls::VcpuExit;
use vm_memory::{Bytes, GuestMemoryError, GuestMemoryMmap};

use super::layout::RESET_FLAG;
use crate::Stop;

const COLD: u16 = 0;
const WARM: u16 = 0x1234;
const UNTOUCHED: u16 = 0xffff;

pub fn arm(memory: &GuestMemoryMmap) -> Result<(), GuestMemoryError> {
    memory.write_obj(UNTOUCHED, RESET_FLAG)
}

/// Why the guest has ended, if this exit says that it has.
pub fn stop_of(exit: &VcpuExit<'_>, memory: &GuestMemoryMmap) -> Option<Stop> {
    matches!(exit, VcpuExit::Shutdown).then(|| match memory.read_obj(RESET_FLAG) {
        Ok(COLD) => Stop::Reset,
        Ok(WARM) => Stop::Panic,
        _ => Stop::TripleFault,
    })
}
