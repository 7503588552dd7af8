//! An OCI runtime that runs each bundle in namespaces or in its own KVM guest.
//!
//! [`Runtime`] creates and finds containers, and [`Container`] manages one in whichever tier it
//! runs. Creating a container and adding a process both fork, so the caller must have one thread.

mod admission;
mod annotations;
mod audit;
mod backend;
mod bundle;
pub mod check;
mod config;
mod container;
mod egress;
mod error;
pub mod executable;
pub mod features;
mod hardened;
mod input;
mod kernel_files;
mod namespaces;
mod pod;
mod privilege;
pub mod relay;
mod runtime;
mod store;
mod tier;
mod vm;

pub use backend::{CreateOptions, ExecOptions, OomEvents};
pub use bundle::Bundle;
pub use config::Config;
pub use container::{Container, State, Status};
pub use egress::PolicyFile;
pub use error::{Error, Result};
pub use hardened::{Explanation, Finding, Rule};
pub use input::read_json;
pub use pod::{CONTAINERD_SANDBOX_ID, CRI_O_SANDBOX_ID};
pub use privilege::is_unprivileged;
pub use runtier_container::cgroup::Placement;
pub use runtier_container::{Io, Launched};
pub use runtime::Runtime;
pub use tier::{Choice, Tier};
pub use vm::{Template, Templates, VmError};
