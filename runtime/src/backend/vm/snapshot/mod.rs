//! The runtime's side of snapshots: making one, rolling a sandbox back to one, and forking from one.

mod create;
mod fit;
pub(super) mod fork;
mod pod;
mod rollback;
mod root;

pub use create::create;
pub use rollback::{recover, rollback};
