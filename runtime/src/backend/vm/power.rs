//! Brings up a guest, as far as an agent that answers.

use std::sync::Arc;

use runtier_container::Context;
use runtier_jail::Start;
use runtier_protocol::CONTROL_PORT;
use runtier_vmm::{Config, Image};

use super::hardware::Hardware;
use super::runner::{Owner, Runner, Storage};
use super::settings::Settings;
use super::vmm_files::VmmFiles;
use crate::backend::guest::supervisor::{Agent, Monitor, Sockets, wake_request};
use crate::model::guest_error::{Error, Result};
use crate::model::{Size, VmConfig};

/// The part of its RAM that a guest can never give up.
const BOOT_MIB: u64 = 128;
const DEFAULT_BOOT_SECONDS: u64 = 60;

pub struct Origin {
    pub start: Start,
    /// What the guest has at first, or will be made to grow to.
    size: Size,
    /// The host's sysctls that it is known to have.
    pub settings: Option<Settings>,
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

    pub fn new(start: Start, size: Size, config: &VmConfig) -> Self {
        Self {
            start,
            size,
            settings: None,
            boot_seconds: (config.boot_timeout_seconds.unwrap_or(DEFAULT_BOOT_SECONDS)).max(1),
        }
    }
}

/// Returns with the guest at `size`. `lost` runs once its agent has gone. The caller must live in the
/// root that `share::enter` builds.
pub fn power_on(
    vmm_files: VmmFiles,
    origin: Origin,
    sockets: Sockets,
    storage: Storage,
    size: Size,
    lost: impl FnOnce(Error) + Send + 'static,
) -> Result<(Owner, Arc<Agent>, Hardware)> {
    let (offers, inbox) = sockets.offers;
    let stream = offers.offer(CONTROL_PORT).action("offer a stream")?;
    let boots = matches!(origin.start, Start::Boot(_));
    let owner = Runner::start(vmm_files, [inbox, sockets.tap], origin.start, storage)?;
    let agent = if boots {
        Agent::greet(offers, stream, origin.boot_seconds, lost)
    } else {
        (Agent::take_over(offers, stream, origin.boot_seconds, lost))
            .and_then(|agent| agent.call(wake_request()).map(|_| agent))
    };
    let running = agent.and_then(|agent| {
        let hardware = Hardware::new(owner.0.clone(), agent.clone(), origin.size);
        if boots || size != origin.size {
            hardware.resize(size)?;
        }
        Ok((agent, hardware))
    });
    match running {
        Ok((agent, hardware)) => Ok((owner, agent, hardware)),
        Err(error) => Err(Box::new(owner).explain(error)),
    }
}
