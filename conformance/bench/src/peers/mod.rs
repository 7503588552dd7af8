//! Other VMMs, on runtier's guest kernel.

pub mod firecracker;
pub mod qemu;

/// Every guest has this much, and one vCPU.
pub const MEMORY_MIB: u32 = 256;

/// With the options that shorten runtier's own boot.
const CMDLINE: &str = "console=ttyS0 loglevel=1 panic=-1 reboot=triple swiotlb=noforce \
    initcall_blacklist=init_hw_perf_events rcupdate.rcu_expedited=1";
