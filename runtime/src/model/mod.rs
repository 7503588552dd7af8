//! The types that every layer shares. Nothing here reads or changes the host.

pub mod annotations;
mod architecture;
mod bounds;
mod choice;
mod config;
mod error;
pub mod guest_error;
mod layout;
pub mod limits;
mod options;
mod pod;
mod rule;
mod size;
mod status;
mod tenant;
mod tier;

pub use annotations::check_snapshot_name;
pub use architecture::Architecture;
pub use bounds::Bounds;
pub use choice::Choice;
pub use config::{Config, HardenedConfig, VmConfig, WasmConfig};
pub use error::{Error, Problem, Result};
pub use guest_error::Error as GuestError;
pub use layout::{Counters, Layout};
pub use options::{CheckpointOptions, CreateOptions, ExecOptions};
pub use pod::{
    CONTAINERD_SANDBOX_ID, CRI_O_SANDBOX_ID, Claim, holds_a_pod, image_name, name_in_pod, pod_name,
};
pub use rule::{Finding, Rule};
pub use size::Size;
pub use status::{State, Status};
pub use tenant::{LOCAL_TENANT, tenant_of};
pub use tier::{BackendKind, Tier};
