//! Why a machine could not be made or run.

use std::io;

use crate::limits::IMAGE_VERSION;
use crate::{MAX_VCPUS, MIN_MEMORY_MIB};

/// Each message is one line that includes its cause.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a guest needs from 1 to {MAX_VCPUS} vCPUs, not {0}")]
    VcpuCount(u8),
    #[error("a guest needs from {MIN_MEMORY_MIB} to {max} MiB of memory, not {mib}")]
    MemorySize { mib: u64, max: u64 },
    #[error("a guest's maximum memory and vCPUs cannot be less than it boots with")]
    MaximumTooSmall,
    #[error("cannot map guest memory: {0}")]
    MapMemory(vm_memory::mmap::FromRangesError),
    #[error(
        "cannot load the guest kernel, which must be a whole, uncompressed vmlinux, or on arm64 an Image: {0}"
    )]
    Kernel(linux_loader::loader::Error),
    #[error("the guest's initrd of {0} bytes does not fit in its memory")]
    InitrdTooLarge(u64),
    #[error("the guest kernel's command line is too long or not printable ASCII")]
    Cmdline,
    #[error("cannot write the guest's boot data: {0}")]
    BootData(vm_memory::GuestMemoryError),
    #[error(transparent)]
    Image(#[from] ImageError),
    #[error("cannot {action}: {cause}")]
    System {
        action: &'static str,
        cause: io::Error,
    },
    #[error("cannot install the VMM's seccomp filter: {0}")]
    Seccomp(seccompiler::Error),
    #[error("virtio-{device}: {cause}")]
    Device {
        device: &'static str,
        cause: DeviceError,
    },
}

/// Names the action that a failed system call was part of.
pub(crate) trait During<T> {
    fn during(self, action: &'static str) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str) -> Result<T, Error> {
        self.map_err(|cause| Error::System {
            action,
            cause: cause.into(),
        })
    }
}

/// Why a device ended its guest.
#[derive(Debug, thiserror::Error)]
pub enum DeviceError {
    #[error("the guest misused a queue: {0}")]
    Queue(#[from] virtio_queue::Error),
    #[error("the guest named memory that it does not have: {0}")]
    Memory(#[from] vm_memory::GuestMemoryError),
    #[error("the guest broke the protocol: {0}")]
    Protocol(&'static str),
    #[error(transparent)]
    FileServer(#[from] runtier_fs::Error),
    #[error(transparent)]
    Host(#[from] io::Error),
}

/// Why an image was refused.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("the state file is not that of a saved guest")]
    NotAnImage,
    #[error("the image has a newer format ({0}) than this program reads ({IMAGE_VERSION})")]
    Newer(u32),
    #[error("the image's state file is truncated")]
    Truncated,
    #[error("the image's state file is damaged: {0}")]
    Damaged(String),
    #[error(
        "the image's memory file is truncated or damaged: it has {actual} bytes, not {expected}"
    )]
    MemoryLength { actual: u64, expected: u64 },
    #[error("the image was made on {0}, another architecture")]
    Architecture(&'static str),
    #[error("the image is from an incompatible processor: this one lacks {0}")]
    Processor(String),
    #[error("the image is of a guest with {saved}, but this one has {given}")]
    Devices { saved: String, given: String },
}
