//! Saving a container's processes with CRIU, and bringing them back.
//!
//! CRIU saves what lies inside the container's namespaces. What leads out of them is named in an
//! [`Outside`], and a restore connects each name to the new container's own.

mod confined;
mod dump;
mod find;
mod mounts;
mod options;
mod request;
mod restore;
mod session;
mod streams;

use serde::{Deserialize, Serialize};

pub use dump::Dump;
pub use options::{CgroupsMode, Options};
pub use restore::{Restore, Restoring};
pub use session::Criu;

/// What a restore has to know besides CRIU's images.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outside {
    binds: Vec<mounts::Bind>,
    restrictions: confined::Restrictions,
    streams: streams::Streams,
    has_cgroups: bool,
}
