//! arm64, with its 32-bit mode.

use libseccomp::ScmpArch;
use oci_spec::runtime::Arch;

use super::abi::Abi;

pub const NATIVE: Abi = Abi {
    in_libseccomp: ScmpArch::Aarch64,
    in_spec: Arch::ScmpArchAarch64,
    audit: 0xc000_00b7,
    // A tracer makes the kernel skip a call by giving it the number -1.
    end: u32::MAX,
    private_calls: 0,
    direct_calls: &[],
};
/// That of 32-bit programs. Its own calls are such as `set_tls`, without which none starts.
pub const COMPAT: Abi = Abi {
    in_libseccomp: ScmpArch::Arm,
    in_spec: Arch::ScmpArchArm,
    audit: 0x4000_0028,
    end: 0xf_0001,
    private_calls: 6,
    direct_calls: &[],
};
pub const ABIS: &[Abi] = &[NATIVE, COMPAT];

/// No call has the native architecture and another numbering.
pub const OTHER_NUMBERING: Option<u32> = None;
/// `kexec_file_load`. There is no call between it and those that all architectures share.
pub const LAST_OWN_CALL: u32 = 294;

pub const ELF_MACHINE: u16 = libc::EM_AARCH64;
/// `mov x8, #SYS_exit_group; mov x0, #0; svc #0`
pub const CODE_THAT_EXITS: &[u8] = b"\xc8\x0b\x80\xd2\0\0\x80\xd2\x01\0\0\xd4";
