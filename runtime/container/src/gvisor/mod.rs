//! A container on gVisor's kernel, for the agent that runs there.
//!
//! That kernel lacks `openat2`, pidfds, the new mount calls, cgroup v2 and a way to join a pid
//! namespace. So mounts, cgroups and forking are done here with the older calls, and never on a
//! host. The steps from the fork to the program are the common ones.

mod arena;
mod cgroup;
mod container;
mod held_files;
mod pid_namespace;
mod process;
mod rootfs;
mod setup;
mod sysctl;

pub use arena::Allocator;
pub use cgroup::Cgroups;
pub use container::Container;
pub use process::Process;
