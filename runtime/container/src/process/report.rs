//! The messages of a process that is being set up.

use serde::{Deserialize, Serialize};

/// What the intermediate process and the workload tell the caller.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Report {
    /// The intermediate process has made a user or time namespace, and waits for its maps and offsets.
    Unshared,
    /// The intermediate process has forked the workload, which has this pid.
    Forked(i32),
    /// Asks for the source of the mount with this index, as a detached mount.
    OpenSource(usize),
    /// The mounts are made. Waits for the limits and the runtime's hooks.
    Mounted,
    /// Carries the master side of the terminal.
    Terminal,
    /// The seccomp listener has this number. Waits until the agent has it.
    Listener(i32),
    Warning(String),
    Ready,
    Failed(String),
}
