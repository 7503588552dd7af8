//! A small KVM virtual machine monitor with virtio devices.
//!
//! It is made to run in a jail with nothing to open, in three steps:
//!
//! 1. [`Machine::new`] does all the set-up from open descriptors, and starts no thread.
//! 2. The caller locks the process down, ending with [`confine`].
//! 3. [`Machine::run`] runs the guest until it stops.
//!
//! Outside the jail, [`probe`] opens KVM, [`vsock::Offers`] makes streams to the guest, and a
//! [`Controller`] resizes, pauses and saves it. [`Machine::restore`] can then take the place of step 1.

mod arch;
mod budget;
mod config;
mod control;
mod descriptors;
mod devices;
mod error;
mod extents;
mod image;
mod kept;
mod limits;
mod machine;
mod memory;
mod notes;
mod page;
mod probe;
#[cfg(any(test, feature = "rig"))]
pub mod rig;
mod seccomp;
mod stop;
mod vcpu;

pub use budget::Budget;
pub use config::{Config, Resources};
pub use control::Controller;
pub use devices::fs::SHARE_TAG;
pub use error::{DeviceError, Error, ImageError};
pub use image::Image;
pub use kept::{Kept, KeptStream};
pub use limits::{MAX_VCPUS, MIN_MEMORY_MIB};
pub use machine::{Machine, Suspension, processor_fingerprint};
pub use notes::{Changes, Notes};
pub use probe::{Unusable, open_kvm, probe};
pub use runtier_fs::{HostFiles, checksum};
pub use seccomp::confine;
pub use stop::Stop;

/// Byte streams between the host and the guest.
pub mod vsock {
    pub use crate::devices::vsock::Offers;
}
