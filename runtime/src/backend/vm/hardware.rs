//! Grows and shrinks the running guest.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use runtier_container::Context;
use runtier_protocol::{Answer, Request};

use super::runner::Runner;
use crate::backend::footprint::lock;
use crate::backend::guest::supervisor::{Agent, out_of_turn};
use crate::model::Size;
use crate::model::guest_error::{Error, Result};

/// How to wait for a resize. In each round the guest answers a call, so one that gets little CPU time has longer.
struct Pace {
    /// The longest wait between calls, each of which takes time from the resize.
    round: Duration,
    /// How many rounds it may go without plugging, or without unplugging, anything more.
    stall: u32,
}

const GROWING: Pace = Pace {
    round: Duration::from_millis(100),
    stall: 2000,
};
const SHRINKING: Pace = Pace {
    round: Duration::from_millis(10),
    stall: 200,
};

pub struct Hardware {
    runner: Arc<Runner>,
    agent: Arc<Agent>,
    /// The most that the guest may be holding.
    size: Mutex<Size>,
}

impl Hardware {
    pub fn new(runner: Arc<Runner>, agent: Arc<Agent>, size: Size) -> Self {
        Self {
            runner,
            agent,
            size: Mutex::new(size),
        }
    }

    pub fn runner(&self) -> &Arc<Runner> {
        &self.runner
    }

    /// Another guest has taken its place.
    pub fn set_size(&self, size: Size) {
        *lock(&self.size) = size;
    }

    pub fn size(&self) -> Size {
        *lock(&self.size)
    }

    /// Returns the size reached. The guest keeps its vCPUs, and any memory that it cannot empty.
    pub fn resize(&self, mut wanted: Size) -> Result<Size> {
        let size = &mut *lock(&self.size);
        let before = *size;
        wanted.vcpus = wanted.vcpus.max(before.vcpus);
        size.memory_mib = before.memory_mib.max(wanted.memory_mib);
        if wanted.vcpus > before.vcpus {
            (self.runner.controller()?.add_vcpus(wanted.vcpus)).action("add vCPUs to the guest")?;
            self.agent.call(Request::StartCpus(wanted.vcpus))?;
            size.vcpus = wanted.vcpus;
        }
        let shrinks = wanted.memory_mib < before.memory_mib;
        let pace = if shrinks { SHRINKING } else { GROWING };
        let ram = self.set_ram(wanted.ram_mib(), pace)?;
        if ram < wanted.ram_mib() {
            let asked = wanted.ram_mib();
            let reason = format!("the guest has taken only {ram} of its {asked} MiB of RAM");
            return Err(Error::Reported(reason));
        }
        // The VMM is not believed beyond what it was ever allowed.
        size.memory_mib = wanted.with_ram(ram).memory_mib.min(size.memory_mib);
        Ok(*size)
    }

    fn set_ram(&self, mib: u64, Pace { round, stall }: Pace) -> Result<u64> {
        const ACTION: &str = "resize the guest's memory";
        let controller = self.runner.controller()?;
        let mut last = controller.memory().action(ACTION)?;
        let overhead = last.saturating_sub(self.ram_in_use()?);
        let (aim, start) = (controller.set_memory(mib).action(ACTION)?, Instant::now());
        let mut idle_rounds = 0;
        loop {
            let ram = controller.wait_for_memory(aim, round).action(ACTION)?;
            // A block is plugged a moment before the guest's kernel can allocate from it.
            let is_in_use = self.ram_in_use()?.saturating_add(overhead) >= aim;
            idle_rounds = if ram == last { idle_rounds + 1 } else { 0 };
            let is_late = start.elapsed().as_secs() >= self.agent.patience_seconds();
            if ram == aim && is_in_use || idle_rounds == stall || is_late {
                return Ok(ram);
            }
            last = ram;
        }
    }

    fn ram_in_use(&self) -> Result<u64> {
        match self.agent.call(Request::CountMemory)? {
            Answer::Memory(mib) => Ok(mib),
            _ => Err(out_of_turn()),
        }
    }
}
