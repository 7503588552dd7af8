//! A container's cgroups, on v1, hybrid and v2 hosts.

mod confine;
mod device_filter;
mod device_rule;
mod devices;
mod entrance;
pub mod figures;
mod files;
mod freezer;
mod host;
mod layout;
mod limits;
mod limits_v1;
mod merge;
mod oom;
mod oom_echo;
mod ownership;
mod rdt;
mod removal;
mod stats;
mod systemd;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub use devices::{is_always_allowed, keep_usual_device_filters};
pub use entrance::Entrance;
pub use figures::Stats;
pub use host::{CGROUP_ROOT, host_is_unified};
pub use layout::Placement;
pub use merge::merge;
pub use oom::{FirstOomKill, OomWatch};
pub use oom_echo::OomEcho;
pub use systemd::check_harmless_properties;

use crate::{Error, Result};
use files::{read, subtree};

/// The container's folder in one hierarchy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hierarchy {
    /// Empty for the v2 hierarchy.
    pub controllers: Vec<String>,
    pub mount: PathBuf,
    pub dir: PathBuf,
}

/// Where a container's cgroups are. It is part of the stored state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cgroup {
    /// Whether the host has only the v2 hierarchy.
    unified: bool,
    /// Those in which the container has a folder. An unprivileged user's may have none.
    hierarchies: Vec<Hierarchy>,
    rootless: bool,
    /// The container's own group in the resctrl file system.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    rdt: Option<RdtGroup>,
    /// The unit that owns the folders, under the systemd driver.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    scope: Option<Scope>,
    /// What the cgroup is labelled with while it is this container's.
    #[serde(default)]
    mark: Option<String>,
}

impl Cgroup {
    pub fn is_unified(&self) -> bool {
        self.unified
    }

    pub fn hierarchies(&self) -> &[Hierarchy] {
        &self.hierarchies
    }

    /// The folder that holds a controller's files.
    pub fn dir(&self, controller: &str) -> Option<&Path> {
        let serves = |hierarchy: &&Hierarchy| {
            self.unified || hierarchy.controllers.iter().any(|name| name == controller)
        };
        self.hierarchies
            .iter()
            .find(serves)
            .map(|hierarchy| hierarchy.dir.as_path())
    }

    /// Like [`Self::dir`], for a limit that must not be passed over.
    fn required_dir(&self, controller: &str) -> Result<&Path> {
        self.dir(controller).ok_or_else(|| {
            Error::Refused(format!(
                "cannot set {controller} limit: container could not join or create cgroup"
            ))
        })
    }

    /// The folder that stands for all of them.
    fn top(&self) -> Option<&Path> {
        let first = self.hierarchies.first();
        self.dir("devices")
            .or(first.map(|hierarchy| hierarchy.dir.as_path()))
    }

    /// The processes in it and in the cgroups below it.
    pub fn pids(&self) -> Result<Vec<i32>> {
        let mut pids = Vec::new();
        for dir in self.top().map(subtree).unwrap_or_default() {
            // A cgroup may vanish meanwhile, and a threaded one lists its processes in its parent.
            // One that the workload made, too deep to name or closed to us, must not stop a kill.
            let skipped = [
                Errno::NOENT,
                Errno::NODEV,
                Errno::OPNOTSUPP,
                Errno::NAMETOOLONG,
                Errno::ACCESS,
            ];
            let listed = match read(&dir, "cgroup.procs") {
                Err(error) if skipped.iter().any(|it| error.is(*it)) => continue,
                other => other?,
            };
            pids.extend(
                listed
                    .lines()
                    .filter_map(|line| line.parse::<i32>().ok())
                    .filter(|pid| *pid > 0),
            );
        }
        pids.sort_unstable();
        pids.dedup();
        Ok(pids)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct RdtGroup {
    id: String,
    dir: PathBuf,
    /// A group that the spec names by `closID` is shared, and outlives the container.
    shared: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Scope {
    instance: Instance,
    slice: String,
    name: String,
    /// Tells our unit from another container's that has the same name.
    description: String,
    annotations: BTreeMap<String, String>,
    /// Whether an OOM kill takes every process. systemd can be told only at the start.
    oom_group: bool,
}

/// Which systemd.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Instance {
    System,
    User,
}
