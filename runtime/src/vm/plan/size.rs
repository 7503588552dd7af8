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
pub const DISK_ANNOTATION: &str = "io.runtier.vm.disk";

const DEFAULT_CPUS: u64 = 2;
const DEFAULT_MEMORY_MIB: u64 = 2048;
const DEFAULT_MAX_DISK_MIB: u64 = 16384;
/// For a pod's sandbox, until there are members.
const LEAST_MIB: u64 = 16;
/// Far past any machine, and far from overflowing when counted in bytes.
const MAX_MIB: u64 = 1 << 32;
/// For the guest's kernel and the agent.
const RESERVE_MIB: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    pub vcpus: u8,
    /// What the workload can use.
    pub memory_mib: u64,
}

/// What the operator and the annotations allow one guest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Bounds {
    pub least: Size,
    /// For a workload that has no limit.
    pub usual: Size,
    pub most: Size,
    pub disk_mib: Option<u64>,
}

impl Bounds {
    pub fn of(spec: &Spec, config: &VmConfig, host: Size) -> Result<Self> {
        let max_cpus = config.max_cpus.unwrap_or(host.vcpus.into());
        let max_cpus = max_cpus.clamp(1, MAX_VCPUS.into());
        let max_memory = config.max_memory_mib.unwrap_or(host.memory_mib);
        let max_memory = max_memory.clamp(1, MAX_MIB);
        let max_disk = config.max_disk_mib.unwrap_or(DEFAULT_MAX_DISK_MIB);

        let cpus = annotated(spec, CPUS_ANNOTATION, max_cpus)?;
        // A tenant's annotation must not lift the limit that the engine has set, so it is no floor.
        let memory = annotated(spec, MEMORY_ANNOTATION, max_memory)?;
        let size = |vcpus: u64, memory_mib: u64| Size {
            vcpus: vcpus.clamp(1, max_cpus).try_into().unwrap_or(MAX_VCPUS),
            memory_mib: memory_mib.clamp(1, max_memory),
        };
        Ok(Self {
            least: size(
                cpus.unwrap_or(1),
                LEAST_MIB.min(memory.unwrap_or(LEAST_MIB)),
            ),
            usual: size(
                cpus.or(config.default_cpus).unwrap_or(DEFAULT_CPUS),
                (memory.or(config.default_memory_mib)).unwrap_or(DEFAULT_MEMORY_MIB),
            ),
            most: size(cpus.unwrap_or(max_cpus), memory.unwrap_or(max_memory)),
            disk_mib: annotated(spec, DISK_ANNOTATION, max_disk.min(MAX_MIB))?,
        })
    }

    /// Room for containers with these limits. Those that have none share the usual amount.
    pub fn size_for(&self, containers: &[LinuxResources]) -> Size {
        let total = |limit: fn(&LinuxResources) -> Option<u64>, usual: u64| {
            let limited = containers.iter().filter_map(limit);
            let any_without = containers.iter().any(|one| limit(one).is_none());
            limited.fold(usual * u64::from(any_without), u64::saturating_add)
        };
        let vcpus = total(limits::millicpus, 1000 * u64::from(self.usual.vcpus)).div_ceil(1000);
        let memory = total(limits::memory_mib, self.usual.memory_mib);
        Size {
            vcpus: (vcpus.try_into().unwrap_or(u8::MAX)).clamp(self.least.vcpus, self.most.vcpus),
            memory_mib: memory.clamp(self.least.memory_mib, self.most.memory_mib),
        }
    }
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

    /// The larger in each respect.
    pub fn covering(self, other: Self) -> Self {
        Self {
            vcpus: self.vcpus.max(other.vcpus),
            memory_mib: self.memory_mib.max(other.memory_mib),
        }
    }

    /// The smaller in each respect.
    pub fn within(self, other: Self) -> Self {
        Self {
            vcpus: self.vcpus.min(other.vcpus),
            memory_mib: self.memory_mib.min(other.memory_mib),
        }
    }

    /// With room for the kernel and the agent, so that they never get the workload killed below its
    /// limit. The kernel's table of pages alone takes a 64th.
    pub fn ram_mib(self) -> u64 {
        self.memory_mib + RESERVE_MIB + self.memory_mib / 32 + u64::from(self.vcpus)
    }

    /// The smallest size with these vCPUs that accounts for so much RAM.
    pub fn with_ram(self, ram_mib: u64) -> Self {
        let rest = ram_mib.saturating_sub(RESERVE_MIB + u64::from(self.vcpus));
        Self {
            memory_mib: rest - rest / 33,
            ..self
        }
    }

    /// With room for the supervisor, the VMM, the host's page tables, and the file server's record
    /// of each inode that the guest has cached.
    pub fn host_memory_mib(self) -> u64 {
        self.ram_mib() + 64 + self.ram_mib() / 4
    }

    /// For a guest that cannot grow: refuses to raise a limit past what it has.
    pub fn admit(self, now: &LinuxResources, next: &LinuxResources) -> Result<()> {
        let (memory, vcpus) = (self.memory_mib, u64::from(self.vcpus));
        if limits::memory_mib(next) > limits::memory_mib(now).max(Some(memory)) {
            refuse::<()>(format!(
                "more than the {memory} MiB that the guest started with"
            ))?;
        }
        if limits::quota_millicpus(next) > limits::quota_millicpus(now).max(Some(1000 * vcpus)) {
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
            reason: match max {
                0 => "the operator does not allow it".into(),
                _ => format!("{text:?} is not a whole number from 1 to {max}"),
            },
        })
    };
    spec.annotation(key).map(parse).transpose()
}
