//! What a machine is made from.

use std::os::fd::OwnedFd;

use runtier_fs::HostFiles;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::limits::{MAX_VCPUS, MIN_MEMORY_MIB};

/// The size of a machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Config {
    /// RAM at boot, which is never unplugged. The host pays only for the pages that the guest touches.
    pub memory_mib: u64,
    /// The most RAM that the guest can grow to. If it equals `memory_mib`, there is no virtio-mem.
    /// What the processor cannot address is left out.
    pub max_memory_mib: u64,
    /// The vCPUs that run at boot.
    pub vcpus: u8,
    /// The most vCPUs that the guest can grow to, up to [`MAX_VCPUS`].
    pub max_vcpus: u8,
}

impl Config {
    pub(crate) fn validate(&self, max_memory_mib: u64) -> Result<(), Error> {
        for count in [self.vcpus, self.max_vcpus] {
            if !(1..=MAX_VCPUS).contains(&count) {
                return Err(Error::VcpuCount(count));
            }
        }
        if !(MIN_MEMORY_MIB..=max_memory_mib).contains(&self.memory_mib) {
            return Err(Error::MemorySize {
                mib: self.memory_mib,
                max: max_memory_mib,
            });
        }
        if self.max_vcpus < self.vcpus || self.max_memory_mib < self.memory_mib {
            return Err(Error::MaximumTooSmall);
        }
        Ok(())
    }
}

/// Everything that a machine may touch on the host.
#[derive(Debug)]
pub struct Resources {
    /// `/dev/kvm`, from [`probe`](crate::probe).
    pub kvm: OwnedFd,
    /// An uncompressed `vmlinux`, or on arm64 an `Image`. Closed once it is loaded.
    pub kernel: OwnedFd,
    /// An uncompressed cpio archive that holds `/init`. Closed once it is loaded.
    pub initrd: OwnedFd,
    /// A pipe for the serial console. It is made non-blocking, and what does not fit is dropped.
    pub console: OwnedFd,
    /// The VMM's half of [`Offers::pair`](crate::vsock::Offers::pair).
    pub offers: OwnedFd,
    /// What the guest mounts as [`SHARE_TAG`](crate::SHARE_TAG).
    pub files: HostFiles,
    /// A tap opened with `IFF_TAP | IFF_NO_PI | IFF_VNET_HDR`, for virtio-net. It is made
    /// non-blocking, and its header size and offloads are set.
    pub tap: OwnedFd,
    /// A regular file open for reading and writing, for virtio-blk. Its length is the disk's size.
    pub disk: Option<OwnedFd>,
    /// A pipe that does not block, for a page about each program that the guest executes.
    pub executions: Option<OwnedFd>,
    /// The VMM's half of [`Controller::pair`](crate::Controller::pair).
    pub control: OwnedFd,
    /// `/proc/self/pagemap`, opened by this very process.
    pub pagemap: OwnedFd,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_maximum_is_at_least_the_size_at_boot() {
        let validate = |max_memory_mib, max_vcpus| {
            Config {
                memory_mib: 128,
                max_memory_mib,
                vcpus: 2,
                max_vcpus,
            }
            .validate(4096)
        };
        assert!(validate(u64::MAX, MAX_VCPUS).is_ok());
        assert!(matches!(validate(127, 2), Err(Error::MaximumTooSmall)));
        assert!(matches!(validate(128, 1), Err(Error::MaximumTooSmall)));
        assert!(matches!(
            validate(128, MAX_VCPUS + 1),
            Err(Error::VcpuCount(_))
        ));
    }

    #[test]
    fn sizes_out_of_range_are_refused() {
        let validate = |memory_mib, vcpus| {
            Config {
                memory_mib,
                max_memory_mib: memory_mib,
                vcpus,
                max_vcpus: vcpus,
            }
            .validate(4096)
        };
        assert!(validate(MIN_MEMORY_MIB, 1).is_ok());
        assert!(validate(4096, MAX_VCPUS).is_ok());
        for vcpus in [0, MAX_VCPUS + 1] {
            assert!(matches!(validate(128, vcpus), Err(Error::VcpuCount(_))));
        }
        for mib in [0, MIN_MEMORY_MIB - 1, 4097, u64::MAX] {
            assert!(matches!(validate(mib, 1), Err(Error::MemorySize { .. })));
        }
    }
}
