//! x86-64, with i386 and x32.

use libseccomp::ScmpArch;
use oci_spec::runtime::Arch;

use super::abi::Abi;

const X32_BIT: u32 = 0x4000_0000;

pub const NATIVE: Abi = Abi {
    in_libseccomp: ScmpArch::X8664,
    in_spec: Arch::ScmpArchX86_64,
    audit: 0xc000_003e,
    end: X32_BIT,
    private_calls: 0,
    direct_calls: &[],
};
/// That of 32-bit programs.
pub const COMPAT: Abi = Abi {
    in_libseccomp: ScmpArch::X86,
    in_spec: Arch::ScmpArchX86,
    audit: 0x4000_0003,
    direct_calls: &[("socket", 359), ("socketpair", 360)],
    ..NATIVE
};
const X32: Abi = Abi {
    in_libseccomp: ScmpArch::X32,
    in_spec: Arch::ScmpArchX32,
    end: X32_BIT + 512,
    private_calls: 36,
    ..NATIVE
};
pub const ABIS: &[Abi] = &[NATIVE, COMPAT, X32];

/// It marks a call that has the native architecture and another numbering.
pub const OTHER_NUMBERING: Option<u32> = Some(X32_BIT);
/// `uprobe`. There is no call between it and those that all architectures share.
pub const LAST_OWN_CALL: u32 = 336;

pub const ELF_MACHINE: u16 = libc::EM_X86_64;
/// `mov $SYS_exit_group, %eax; xor %edi, %edi; syscall`
pub const CODE_THAT_EXITS: &[u8] = b"\xb8\xe7\0\0\0\x31\xff\x0f\x05";
