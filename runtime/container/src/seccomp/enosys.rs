//! Answers ENOSYS for system calls that are newer than the profile.
//!
//! A C library tries a new call first and falls back only on ENOSYS, so the profile's usual EPERM
//! would break every image that is newer than the engine.

use libseccomp::{ScmpArch, ScmpSyscall};
use oci_spec::runtime::LinuxSyscall;

use super::assembler::Test::{Below, Equals, Exceeds};
use super::assembler::{Program, fail, load_architecture, load_number, when};

pub const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
pub const AUDIT_ARCH_I386: u32 = 0x4000_0003;
pub const X32_BIT: u32 = 0x4000_0000;
/// The x32 calls with numbers of their own, which lie above every newer call.
const X32_OWN: std::ops::RangeInclusive<u32> = X32_BIT + 512..=X32_BIT + 547;

/// Instructions to put before the profile's own. Any other call falls through to those.
pub fn prologue(rules: &[LinuxSyscall], architectures: &[ScmpArch]) -> Program {
    let mut program = Vec::new();
    for architecture in architectures {
        let numbers = rules
            .iter()
            .flat_map(LinuxSyscall::names)
            .filter_map(|name| {
                let syscall = ScmpSyscall::from_name_by_arch(name, *architecture).ok()?;
                u32::try_from(i32::from(syscall))
                    .ok()
                    .filter(|number| !X32_OWN.contains(number))
            });
        let Some(newest) = numbers.max() else {
            continue;
        };
        let (audit_arch, end) = match architecture {
            ScmpArch::X86 => (AUDIT_ARCH_I386, X32_BIT),
            ScmpArch::X32 => (AUDIT_ARCH_X86_64, *X32_OWN.start()),
            _ => (AUDIT_ARCH_X86_64, X32_BIT),
        };
        let if_newer = when(Exceeds(newest), when(Below(end), fail(libc::ENOSYS)));
        program.extend(load_architecture());
        program.extend(when(Equals(audit_arch), [load_number(), if_newer].concat()));
    }
    program
}
