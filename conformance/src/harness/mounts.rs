//! The case's mount namespace.

use super::text::read;

/// The ID and mount point of each mount in this namespace.
pub fn mounts() -> Vec<String> {
    let describe = |line: &str| {
        let fields: Vec<_> = line.split(' ').collect();
        format!("{} {}", fields[0], fields[4])
    };
    read("/proc/self/mountinfo").lines().map(describe).collect()
}
