//! Snapshots as they are stored: a folder for each, in the operator's folder of snapshots.

mod archive;
mod draft;
mod fork_mark;
mod manifest;
mod shape;
mod snapshot;
mod store;

pub use draft::Draft;
pub use fork_mark::ForkMark;
pub use manifest::{Manifest, Part, SavedContainer, VERSION};
pub use shape::Shape;
pub use snapshot::Snapshot;
pub use store::{Listed, Store, tenant_for};
