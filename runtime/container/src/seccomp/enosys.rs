//! Answers ENOSYS for system calls that are newer than the profile.
//!
//! A C library tries a new call first and falls back only on ENOSYS, so the profile's usual EPERM
//! would break every image that is newer than the engine.

use libseccomp::ScmpSyscall;
use oci_spec::runtime::LinuxSyscall;

use super::assembler::Test::{Below, Equals, Exceeds};
use super::assembler::{Program, fail, load_architecture, load_number, when};
use crate::arch::Abi;

/// Instructions to put before the profile's own. Any other call falls through to those.
pub fn prologue(rules: &[LinuxSyscall], abis: &[&Abi]) -> Program {
    let mut program = Vec::new();
    for abi in abis {
        let numbers = rules
            .iter()
            .flat_map(LinuxSyscall::names)
            .filter_map(|name| {
                let syscall = ScmpSyscall::from_name_by_arch(name, abi.in_libseccomp).ok()?;
                u32::try_from(i32::from(syscall))
                    .ok()
                    .filter(|number| *number < abi.end)
            });
        let Some(newest) = numbers.max() else {
            continue;
        };
        let if_newer = when(Exceeds(newest), when(Below(abi.end), fail(libc::ENOSYS)));
        program.extend(load_architecture());
        program.extend(when(Equals(abi.audit), [load_number(), if_newer].concat()));
    }
    program
}
