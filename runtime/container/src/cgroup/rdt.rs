//! `linux.intelRdt`: the container's group in the resctrl file system.

use std::path::PathBuf;

use libcontainer::process::intel_rdt::{find_resctrl_mount_point, setup_intel_rdt};
use oci_spec::runtime::LinuxIntelRdt;
use rustix::process::Pid;

use super::files::write;
use super::{Cgroup, RdtGroup};
use crate::{Error, Result};

impl RdtGroup {
    pub fn plan(rdt: &LinuxIntelRdt, id: &str) -> Result<Self> {
        let mount = find_resctrl_mount_point().map_err(|error| {
            Error::library(
                "intelRdt is specified in config, but Intel RDT is not enabled",
                &error,
            )
        })?;
        Ok(Self {
            id: id.to_owned(),
            dir: mount.join(
                rdt.clos_id()
                    .as_deref()
                    .unwrap_or(id)
                    .trim_start_matches('/'),
            ),
            shared: rdt.clos_id().is_some(),
        })
    }

    pub fn join(&self, rdt: &LinuxIntelRdt, pid: Pid) -> Result<()> {
        setup_intel_rdt(
            Some(&self.id),
            &nix::unistd::Pid::from_raw(pid.as_raw_pid()),
            rdt,
        )
        .map(drop)
        .map_err(|error| Error::library("set up intelRdt", &error))
    }

    pub fn add_caller(&self) -> Result<()> {
        write(&self.dir, "tasks", 0)
    }

    /// The folders that go with the container.
    pub fn own_dirs(&self) -> impl Iterator<Item = PathBuf> {
        let monitor = self.dir.join("mon_groups").join(&self.id);
        [monitor]
            .into_iter()
            .chain((!self.shared).then(|| self.dir.clone()))
    }
}

impl Cgroup {
    /// Changes one line of the container's cache or memory bandwidth allocation.
    pub fn set_rdt_schema(&self, schema: &str) -> Result<()> {
        let group = self
            .rdt
            .as_ref()
            .ok_or_else(|| Error::Refused("the container was created without intelRdt".into()))?;
        write(&group.dir, "schemata", format!("{schema}\n"))
    }
}
