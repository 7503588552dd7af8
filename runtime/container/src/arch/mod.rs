//! What depends on the processor's architecture: the ways to make a system call.

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod abi;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use aarch64::*;
pub use abi::Abi;
#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
