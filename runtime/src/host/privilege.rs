//! What the caller may do on this host.

use std::os::unix::fs::MetadataExt;

/// The inode of the host's own user namespace.
const HOST_USER_NAMESPACE: u64 = 0xefff_fffd;

/// Whether the caller is anyone but the host's root, as under a rootless engine.
pub fn is_unprivileged() -> bool {
    let nested = std::fs::metadata("/proc/self/ns/user")
        .is_ok_and(|namespace| namespace.ino() != HOST_USER_NAMESPACE);
    nested || !rustix::process::geteuid().is_root()
}
