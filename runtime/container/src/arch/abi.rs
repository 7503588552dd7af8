//! One numbering of the system calls, as a seccomp filter sees it.

use libseccomp::ScmpArch;
use oci_spec::runtime::Arch;

pub struct Abi {
    pub in_libseccomp: ScmpArch,
    pub in_spec: Arch,
    /// What a filter reads as the architecture.
    pub audit: u32,
    /// Up to this number, a higher one is a newer call.
    pub end: u32,
    /// How many calls of its own, which are all old, follow that.
    pub private_calls: u32,
    /// Those for which libseccomp gives only a stand-in, since `socketcall` can also make them.
    pub direct_calls: &'static [(&'static str, u32)],
}
