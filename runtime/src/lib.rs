//! An OCI runtime that runs each bundle in namespaces or in its own KVM guest.
//!
//! [`StateRoot`] finds containers, and [`lifecycle`] has a function for each operation on one, in
//! whichever tier it runs. Creating a container and adding a process both fork, so the caller must
//! have one thread.
//!
//! Each module imports only from those below it in docs/internals/architecture.md.

mod admission;
mod backend;
mod egress;
mod hardened;
mod host;
mod host_rules;
mod image;
pub mod lifecycle;
mod model;
mod state;
mod wasm;

pub use admission::Bundle;
pub use backend::OomEvents;
pub use backend::vm::{Template, Templates};
pub use egress::{PolicyFile, allow_destination, apply_policy, reload_policy};
pub use host::{executable, is_unprivileged, load_config, read_json, relay};
pub use model::{
    CONTAINERD_SANDBOX_ID, CRI_O_SANDBOX_ID, CheckpointOptions, Choice, Config, CreateOptions,
    Error, ExecOptions, Finding, GuestError, Problem, Result, Rule, State, Status, Tier,
};
pub use runtier_container::cgroup::Placement;
pub use runtier_container::{Io, Launched};
pub use state::snapshots::{Listed as ListedSnapshot, Store as Snapshots};
pub use state::{Container, StateRoot, audit_log_of};
