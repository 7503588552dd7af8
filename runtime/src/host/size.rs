//! How large the host is.

use crate::model::Size;

/// It bounds a guest, unless the operator says otherwise.
pub fn host_size() -> Size {
    let cpus = rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count());
    let system = rustix::system::sysinfo();
    Size {
        vcpus: cpus.try_into().unwrap_or(u8::MAX),
        memory_mib: (system.totalram * u64::from(system.mem_unit)) >> 20,
    }
}
