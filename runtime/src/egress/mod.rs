//! Policies: what may leave a sandbox, and the secrets that it may use without having them.
//!
//! A policy belongs to a network namespace. The container that brings it is the namespace's
//! *owner*: its folder has the [`PolicyState`], and the gateway ends with it. Any other joins.

mod commands;
mod cut_off;
mod enforcement;
mod executions;
mod gateway;
mod grants;
mod identity;
mod owner;
mod policy_file;
mod policy_state;
mod seal;
mod switch;
mod trust;

pub use commands::{check_io, extend_to_exec, leave, policy_in_force, saved_policy};
pub use enforcement::{Enforcement, Part};
pub use executions::execution_fifo;
pub use identity::Identity;
pub use owner::live_owner;
pub use policy_file::PolicyFile;
pub use policy_state::PolicyState;
pub use seal::{Sealed, Unsealed};
pub use switch::{allow_destination, apply_policy, reload_policy};
