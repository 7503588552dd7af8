//! What the cases do differently on each architecture.

#[cfg(target_arch = "aarch64")]
mod aarch64;
pub mod bare_image;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
