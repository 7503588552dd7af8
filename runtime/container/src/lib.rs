//! One Linux container, on the host or inside a guest.
//!
//! [`Init`] builds a container and leaves its first process waiting at an [`ExecFifo`]; [`exec`] adds
//! a process to it. Both fork without executing anything new, so the caller must have one thread.

pub mod arch;
pub mod bpf;
pub mod cache;
pub mod cgroup;
pub mod channel;
mod confinement;
pub mod criu;
mod error;
mod exec_fifo;
pub mod gvisor;
pub mod hooks;
mod launch;
pub mod mountinfo;
pub mod namespaces;
mod network;
mod pid;
mod process;
pub mod rootfs;
pub mod seccomp;
pub mod spec;
pub mod sys;

pub use confinement::Confinement;
pub use error::{Context, Error, Result, describe};
pub use exec_fifo::{ExecFifo, ExecFifoReader};
pub use launch::{Create, Exec, Init, Launched, exec};
pub use pid::{Child, Exit, ProcessHandle, ProcessId};
pub use process::limits::set_oom_score;
pub use process::terminal::set_console_size;
pub use process::{CapabilitySets, Code, Io, Module, capability_names, labels};
