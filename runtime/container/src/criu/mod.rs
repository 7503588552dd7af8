//! Saving a container's processes with CRIU, and bringing them back.

mod options;

pub use options::{CgroupsMode, Options};
