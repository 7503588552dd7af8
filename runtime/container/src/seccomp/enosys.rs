//! Answers ENOSYS for system calls that are newer than the profile.
//!
//! A C library tries a new call first and falls back only on ENOSYS, so the profile's usual EPERM
//! would break every image that is newer than the engine.

use libseccomp::{ScmpArch, ScmpSyscall};
use oci_spec::runtime::LinuxSyscall;

const LOAD: u16 = 0x20;
const JUMP_IF_EQUAL: u16 = 0x15;
const JUMP_IF_GREATER: u16 = 0x25;
const RETURN: u16 = 0x06;
const NUMBER_OFFSET: u32 = 0;
const ARCH_OFFSET: u32 = 4;
pub const AUDIT_ARCH_X86_64: u32 = 0xc000_003e;
pub const AUDIT_ARCH_I386: u32 = 0x4000_0003;
pub const X32_BIT: u32 = 0x4000_0000;
/// The x32 calls with numbers of their own, which lie above every newer call.
const X32_OWN: std::ops::RangeInclusive<u32> = X32_BIT + 512..=X32_BIT + 547;

pub fn instruction(code: u16, if_true: u8, if_false: u8, operand: u32) -> u64 {
    u64::from(code)
        | u64::from(if_true) << 16
        | u64::from(if_false) << 24
        | u64::from(operand) << 32
}

/// Instructions to put before the profile's own. Any other call falls through to those.
pub fn prologue(rules: &[LinuxSyscall], architectures: &[ScmpArch]) -> Vec<u64> {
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
        let (audit_arch, last) = match architecture {
            ScmpArch::X86 => (AUDIT_ARCH_I386, X32_BIT - 1),
            ScmpArch::X32 => (AUDIT_ARCH_X86_64, X32_OWN.start() - 1),
            _ => (AUDIT_ARCH_X86_64, X32_BIT - 1),
        };
        program.extend([
            instruction(LOAD, 0, 0, ARCH_OFFSET),
            instruction(JUMP_IF_EQUAL, 0, 4, audit_arch),
            instruction(LOAD, 0, 0, NUMBER_OFFSET),
            instruction(JUMP_IF_GREATER, 0, 2, newest),
            instruction(JUMP_IF_GREATER, 1, 0, last),
            instruction(
                RETURN,
                0,
                0,
                libc::SECCOMP_RET_ERRNO | libc::ENOSYS.unsigned_abs(),
            ),
        ]);
    }
    program
}
