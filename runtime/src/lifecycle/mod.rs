//! One function for each operation, common to all tiers.

mod backends;
mod check;
mod control;
mod create;
mod delete;
mod exec;
mod explain;
mod features;
mod overview;
mod snapshots;
mod start;
mod status;
mod update;

pub use check::problems;
pub use control::{checkpoint, pause, resume, signal, stats, watch_oom};
pub use create::{create, exposes_the_runtime};
pub use delete::{delete, delete_by_id};
pub use exec::exec;
pub use explain::{Explanation, explain};
pub use features::features;
pub use overview::{Overview, overviews};
pub use snapshots::{rollback, snapshot, suspend, wake};
pub use start::start;
pub use status::{state, status};
pub use update::{update, update_rdt};
