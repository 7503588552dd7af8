//! Brings up a guest, as far as an agent that answers.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::SystemTime;

use runtier_container::Context;
use runtier_jail::{Ends, Start};
use runtier_protocol::{CONTROL_PORT, Request};
use runtier_vmm::{Config, Controller, Image};

use super::hardware::Hardware;
use super::vmm::Vmm;
use super::vmm_files::VmmFiles;
use crate::backend::guest::supervisor::{Agent, Monitor, Sockets};
use crate::model::guest_error::{Error, Result};
use crate::model::{Size, VmConfig};

/// The part of its RAM that a guest can never give up.
const BOOT_MIB: u64 = 128;
const DEFAULT_BOOT_SECONDS: u64 = 60;

pub struct Origin {
    pub start: Start,
    /// What the guest has at first, or will be made to grow to.
    size: Size,
    boot_seconds: u64,
}

impl Origin {
    pub fn kernel(size: Size, most: Size, config: &VmConfig) -> Self {
        let machine = Config {
            memory_mib: size.ram_mib().min(BOOT_MIB),
            max_memory_mib: most.ram_mib(),
            vcpus: size.vcpus,
            max_vcpus: most.vcpus,
        };
        Self::new(Start::Boot(machine), size, config)
    }

    pub fn image(image: Image, size: Size, config: &VmConfig) -> Self {
        Self::new(Start::Restore(image), size, config)
    }

    fn new(start: Start, size: Size, config: &VmConfig) -> Self {
        Self {
            start,
            size,
            boot_seconds: (config.boot_timeout_seconds.unwrap_or(DEFAULT_BOOT_SECONDS)).max(1),
        }
    }
}

/// Returns with the guest at `size`. `lost` runs once its agent has gone. The caller must have one
/// thread, and live in the root that `share::enter` builds.
pub fn power_on(
    vmm_files: VmmFiles,
    origin: Origin,
    sockets: Sockets,
    disk: Option<OwnedFd>,
    size: Size,
    lost: impl FnOnce(Error) + Send + 'static,
) -> Result<(Vmm, Arc<Agent>, Hardware)> {
    let (offers, inbox) = sockets.offers;
    let stream = offers.offer(CONTROL_PORT).action("offer a stream")?;
    let (controller, control) = Controller::pair().action("create a socket pair")?;
    let ends = Ends {
        offers: inbox,
        control,
        tap: sockets.tap,
        disk,
    };
    let boots = matches!(origin.start, Start::Boot(_));
    let vmm = Vmm::start(vmm_files, ends, origin.start)?;
    let agent = if boots {
        Agent::greet(offers, stream, origin.boot_seconds, lost)
    } else {
        Agent::take_over(offers, stream, origin.boot_seconds, lost).and_then(wake)
    };
    let running = agent.and_then(|agent| {
        let hardware = Hardware::new(controller, agent.clone(), origin.size);
        if boots || size != origin.size {
            hardware.resize(size)?;
        }
        Ok((agent, hardware))
    });
    match running {
        Ok((agent, hardware)) => Ok((vmm, agent, hardware)),
        Err(error) => Err(Box::new(vmm).explain(error)),
    }
}

/// Every copy of a saved guest has its random state and its clock, until this.
fn wake(agent: Arc<Agent>) -> Result<Arc<Agent>> {
    let entropy = runtier_container::sys::random();
    let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    agent.call(Request::Wake { time, entropy }).map(|_| agent)
}
