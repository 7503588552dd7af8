//! How large a guest is.

use oci_spec::runtime::{LinuxResources, Spec};
use runtier_container::spec::SpecExt;
use runtier_vmm::MAX_VCPUS;
use serde::{Deserialize, Serialize};

use super::limits;
use crate::config::VmConfig;
use crate::vm::error::refuse;
use crate::{Error, Result};

pub const CPUS_ANNOTATION: &str = "io.runtier.vm.cpus";
pub const MEMORY_ANNOTATION: &str = "io.runtier.vm.memory";

const DEFAULT_CPUS: u64 = 2;
const DEFAULT_MEMORY_MIB: u64 = 2048;
/// Far past any machine, and far from overflowing when counted in bytes.
const MAX_MEMORY_MIB: u64 = 1 << 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Size {
    pub vcpus: u8,
    /// What the workload can use.
    pub memory_mib: u64,
}

impl Size {
    /// This machine, which bounds a guest unless the operator says otherwise.
    pub fn of_host() -> Self {
        let cpus = rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count());
        let system = rustix::system::sysinfo();
        Self {
            vcpus: cpus.try_into().unwrap_or(u8::MAX),
            memory_mib: (system.totalram * u64::from(system.mem_unit)) >> 20,
        }
    }

    pub fn choose(spec: &Spec, config: &VmConfig, host: Self) -> Result<Self> {
        let resources = spec.resources().cloned().unwrap_or_default();
        let max_cpus = config.max_cpus.unwrap_or(host.vcpus.into());
        let max_cpus = max_cpus.clamp(1, MAX_VCPUS.into());
        let max_memory = config.max_memory_mib.unwrap_or(host.memory_mib);
        let max_memory = max_memory.clamp(1, MAX_MEMORY_MIB);

        let vcpus = annotated(spec, CPUS_ANNOTATION, max_cpus)?
            .or(limits::cpus(&resources))
            .unwrap_or(config.default_cpus.unwrap_or(DEFAULT_CPUS));
        // A tenant's annotation must not lift the limit that the engine has set.
        let asked = annotated(spec, MEMORY_ANNOTATION, max_memory)?;
        let memory = asked
            .into_iter()
            .chain(limits::memory_mib(&resources))
            .min();
        let memory = memory.unwrap_or(config.default_memory_mib.unwrap_or(DEFAULT_MEMORY_MIB));
        Ok(Self {
            vcpus: vcpus.clamp(1, max_cpus).try_into().unwrap_or(MAX_VCPUS),
            memory_mib: memory.clamp(1, max_memory),
        })
    }

    /// With room for the kernel and the agent, so that they never get the workload killed below its
    /// limit. The kernel's table of pages alone takes a 64th.
    pub fn ram_mib(self) -> u64 {
        self.memory_mib + 64 + self.memory_mib / 32 + u64::from(self.vcpus)
    }

    /// With room for the supervisor, the VMM, the host's page tables, and the file server's record
    /// of each inode that the guest has cached.
    pub fn host_memory_mib(self) -> u64 {
        self.ram_mib() + 64 + self.ram_mib() / 4
    }

    /// Refuses to raise a limit past what the guest has, since a guest cannot grow.
    pub fn admit(self, now: &LinuxResources, next: &LinuxResources) -> Result<()> {
        let (memory, vcpus) = (self.memory_mib, u64::from(self.vcpus));
        if limits::memory_mib(next) > limits::memory_mib(now).max(Some(memory)) {
            refuse::<()>(format!(
                "more than the {memory} MiB that the guest started with"
            ))?;
        }
        if limits::quota_cpus(next) > limits::quota_cpus(now).max(Some(vcpus)) {
            refuse::<()>(format!(
                "more than the {vcpus} vCPU(s) that the guest started with"
            ))?;
        }
        Ok(())
    }
}

fn annotated(spec: &Spec, key: &str, max: u64) -> Result<Option<u64>> {
    let parse = |text: &str| {
        let number = text.parse().ok().filter(|n| (1..=max).contains(n));
        number.ok_or_else(|| Error::Annotation {
            key: key.to_owned(),
            reason: format!("{text:?} is not a whole number from 1 to {max}"),
        })
    };
    spec.annotation(key).map(parse).transpose()
}
