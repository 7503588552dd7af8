//! Saves what a container has changed in its root, and puts a root back as it was.
//!
//! On an overlay, a [`Capture`] holds only what is in the upper layer, and the rest comes from the
//! image. Of any other root it holds everything. A [`Restoration`] can be undone until it is committed.
//!
//! A root is hostile. Everything is reached by descriptor, through no link and across no mount, and
//! nothing recurses. Device nodes are left alone.

mod attributes;
mod capture;
mod compare;
mod contents;
mod digest;
mod folder;
mod index;
mod journal;
mod overlay;
mod restore;
mod sparse;
#[cfg(test)]
mod tests;
mod tree;
mod undo_log;

pub use capture::Capture;
pub use compare::first_difference;
pub use digest::digest;
pub use index::Index;
pub use overlay::{Overlay, without_devices};
pub use restore::Restoration;
pub use sparse::{copy_range, data_ranges};
pub use tree::{Layers, Tree};
