//! What a caller says about a new container, a new process or a checkpoint.

use std::os::fd::BorrowedFd;
use std::path::PathBuf;

use oci_spec::runtime::Process;
use runtier_container::cgroup::Placement;
use runtier_container::{Io, criu};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default)]
pub struct CreateOptions {
    pub io: Io,
    pub placement: Placement,
    /// The caller starts it, so no engine has a turn in which to change its network.
    pub starts_at_once: bool,
    pub no_pivot: bool,
    pub no_new_keyring: bool,
    /// Gives the container a `NOTIFY_SOCKET`, which the caller serves at `Container::notify_socket`.
    pub notify: bool,
    /// The file that the logger writes to. A supervisor keeps it open; without it, it logs nothing.
    pub log: Option<BorrowedFd<'static>>,
    /// A checkpoint's folder. Its processes take the place of the spec's, and `start` lets them go on.
    pub restore: Option<PathBuf>,
    /// For a restore on the host's kernel.
    pub criu: criu::Options,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct CheckpointOptions {
    pub image: PathBuf,
    pub leave_running: bool,
    pub criu: criu::Options,
}

#[derive(Debug)]
pub struct ExecOptions {
    pub process: Process,
    pub io: Io,
    /// Each is `PATH` or `CONTROLLERS:PATH`, below the container's cgroup.
    pub sub_cgroups: Vec<String>,
    pub ignore_paused: bool,
}
