//! What size the operator, the annotations and the limits give a guest.

use oci_spec::runtime::{LinuxResources, Spec};
use runtier_container::spec::SpecExt;
use runtier_vmm::MAX_VCPUS;
use serde::{Deserialize, Serialize};

use super::config::VmConfig;
use super::error::{Error, Result};
use super::size::Size;
use super::{annotations, limits};

const DEFAULT_CPUS: u64 = 2;

const DEFAULT_MEMORY_MIB: u64 = 2048;

const DEFAULT_MAX_DISK_MIB: u64 = 16384;

/// For a pod's sandbox, until there are members.
const LEAST_MIB: u64 = 16;

/// Far past any machine, and far from overflowing when counted in bytes.
const MAX_MIB: u64 = 1 << 32;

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

        let cpus = annotated(spec, annotations::VM_CPUS, max_cpus)?;
        // A tenant's annotation must not lift the limit that the engine has set, so it is no floor.
        let memory = annotated(spec, annotations::VM_MEMORY, max_memory)?;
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
            disk_mib: annotated(spec, annotations::VM_DISK, max_disk.min(MAX_MIB))?,
        })
    }

    /// Whether a guest that was saved at `size`, with the bounds `before`, can run within these.
    pub fn check_saved(&self, size: Size, before: Self) -> Result<(), String> {
        if before.disk_mib != self.disk_mib {
            return Err("the bundle's scratch disk differs from the saved one".into());
        }
        // A guest that has shrunk may hold a little more than its bound.
        if size.within(before.most).covering(self.most) != self.most {
            let (memory, vcpus) = (size.memory_mib, size.vcpus);
            return Err(format!(
                "the saved guest has {memory} MiB and {vcpus} vCPU(s), more than this container may"
            ));
        }
        Ok(())
    }

    /// To what such a guest can grow to.
    pub fn narrow_to(&mut self, before: Self) {
        self.most = self.most.within(before.most);
        self.least = self.least.within(self.most);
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
