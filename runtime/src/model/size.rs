//! How large a guest is.

use serde::{Deserialize, Serialize};

/// For the guest's kernel and the agent.
const RESERVE_MIB: u64 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Size {
    pub vcpus: u8,
    /// What the workload can use.
    pub memory_mib: u64,
}

impl Size {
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
}
