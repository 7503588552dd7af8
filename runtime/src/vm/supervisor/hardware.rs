//! Grows and shrinks the running guest.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use runtier_container::Context;
use runtier_protocol::Request;
use runtier_vmm::Controller;

use super::agent::Agent;
use crate::vm::error::{Error, Result};
use crate::vm::plan::size::Size;

/// How long the guest may go without plugging, or without unplugging, anything more.
const GROWTH_STALL: Duration = Duration::from_secs(20);
const SHRINK_STALL: Duration = Duration::from_secs(2);
const MAX_WAITS: usize = 3;

pub struct Hardware {
    controller: Controller,
    agent: Arc<Agent>,
    /// The most that the guest may be holding.
    size: Mutex<Size>,
}

impl Hardware {
    pub fn new(controller: Controller, agent: Arc<Agent>, size: Size) -> Self {
        Self {
            controller,
            agent,
            size: Mutex::new(size),
        }
    }

    pub fn controller(&self) -> &Controller {
        &self.controller
    }

    pub fn size(&self) -> Size {
        *self.size.lock().expect("a panic ends the process")
    }

    /// Returns the size reached. The guest keeps its vCPUs, and any memory that it cannot empty.
    pub fn resize(&self, mut wanted: Size) -> Result<Size> {
        let size = &mut *self.size.lock().expect("a panic ends the process");
        let before = *size;
        wanted.vcpus = wanted.vcpus.max(before.vcpus);
        size.memory_mib = before.memory_mib.max(wanted.memory_mib);
        if wanted.vcpus > before.vcpus {
            (self.controller.add_vcpus(wanted.vcpus)).action("add vCPUs to the guest")?;
            self.agent.call(Request::StartCpus(wanted.vcpus))?;
            size.vcpus = wanted.vcpus;
        }
        let shrinks = wanted.memory_mib < before.memory_mib;
        let stall = if shrinks { SHRINK_STALL } else { GROWTH_STALL };
        let ram = (self.set_ram(wanted.ram_mib(), stall)).action("resize the guest's memory")?;
        if ram < wanted.ram_mib() {
            let asked = wanted.ram_mib();
            let reason = format!("the guest has taken only {ram} of its {asked} MiB of RAM");
            return Err(Error::Reported(reason));
        }
        // The VMM is not believed beyond what it was ever allowed.
        size.memory_mib = wanted.with_ram(ram).memory_mib.min(size.memory_mib);
        Ok(*size)
    }

    fn set_ram(&self, mib: u64, stall: Duration) -> std::io::Result<u64> {
        let aim = self.controller.set_memory(mib)?;
        let mut ram = self.controller.memory()?;
        for _ in 0..MAX_WAITS {
            let last = std::mem::replace(&mut ram, self.controller.wait_for_memory(aim, stall)?);
            if ram == aim || ram == last {
                break;
            }
        }
        Ok(ram)
    }
}
