//! Everything that a template depends on.

use std::fs::Metadata;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;

use runtier_container::Context;
use serde::{Deserialize, Serialize};

use crate::backend::vm::vmm_files::{GuestFile, VmmFiles};
use crate::model::{Bounds, Result, Size};

/// Past this, a guest's table of pages would make up most of the template.
const LARGEST_MIB: u64 = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Key {
    pub tenant: String,
    pub size: Size,
    pub platform: Platform,
}

/// What is the same for every template that is not stale.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Platform {
    release: String,
    kernel: Stamp,
    initrd: Stamp,
    processor: u64,
    /// The same processor may come back with another clock rate, microcode or KVM.
    host_boot: String,
    pub most: Size,
}

/// Changes whenever a file does, at the price of one `stat`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp(u64, u64, i64, i64);

impl Stamp {
    pub fn of(file: &Metadata) -> Self {
        Self(file.ino(), file.len(), file.ctime(), file.ctime_nsec())
    }
}

impl Platform {
    pub fn of(vmm_files: &VmmFiles, operators: &Bounds) -> Result<Self> {
        let stamp = |file: &GuestFile| {
            let file = file.fd.try_clone().map(std::fs::File::from);
            (file.and_then(|file| file.metadata())).map(|file| Stamp::of(&file))
        };
        let processor = runtier_vmm::processor_fingerprint(&vmm_files.kvm);
        Ok(Self {
            release: env!("CARGO_PKG_VERSION").into(),
            kernel: stamp(&vmm_files.kernel).action("inspect the guest's kernel")?,
            initrd: stamp(&vmm_files.initrd).action("inspect the guest's initrd")?,
            processor: (processor.map(hash))
                .map_err(std::io::Error::other)
                .action("identify the processor")?,
            host_boot: std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
                .action("read the boot ID")?,
            most: operators.most,
        })
    }
}

impl Key {
    /// For a guest of `wanted` size. Growing a guest writes a 64th of what it adds, which clones
    /// cannot share. So the usual size has a template of its own, and so has each power of two.
    /// To start a vCPU takes a third as long as all the rest, so the usual number has its own too.
    pub fn new(tenant: String, wanted: Size, operators: &Bounds, platform: Platform) -> Self {
        let size = if wanted == operators.usual {
            wanted
        } else {
            Size {
                vcpus: Some(operators.usual.vcpus)
                    .filter(|&usual| usual <= wanted.vcpus)
                    .unwrap_or(1),
                memory_mib: 1 << wanted.memory_mib.min(LARGEST_MIB).ilog2(),
            }
        };
        Self {
            tenant,
            size,
            platform,
        }
    }

    /// Only a name: a template is used if its whole key is equal.
    pub fn name(&self) -> String {
        format!("{:016x}", hash(self))
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
