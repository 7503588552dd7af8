//! Putting a new container under all that its spec asks of its cgroups.

use std::fs;
use std::path::Path;

use oci_spec::runtime::{Linux, LinuxNamespaceType, Spec};
use rustix::process::Pid;

use super::{CGROUP_ROOT, Cgroup};
use crate::spec::SpecExt;
use crate::spec::mount_options::MountOptions;
use crate::{Context, Result};

impl Cgroup {
    /// Applies all that the spec asks of the cgroups, once its first process `pid` is in them.
    pub fn confine(&self, spec: &Spec, pid: Pid) -> Result<()> {
        self.restrict_devices(
            spec.resources()
                .and_then(|resources| resources.devices().as_deref())
                .unwrap_or_default(),
        )?;
        spec.resources()
            .map_or(Ok(()), |resources| self.set_limits(resources))?;
        if let (Some(group), Some(rdt)) = (&self.rdt, spec.linux_field(Linux::intel_rdt)) {
            group.join(rdt, pid)?;
        }
        self.delegate(spec, pid)
    }

    /// Gives the cgroup to the container's user if the spec asks for a writable view of it.
    fn delegate(&self, spec: &Spec, pid: Pid) -> Result<()> {
        let writable = spec.mount_list().iter().any(|mount| {
            mount.typ().as_deref() == Some("cgroup")
                && mount.destination() == Path::new(CGROUP_ROOT)
                && !MountOptions::of(mount).is_read_only()
        });
        let asked = self.unified
            && !self.rootless
            && writable
            && spec.creates_namespace(LinuxNamespaceType::Cgroup);
        let Some(dir) = self.dir("").filter(|_| asked) else {
            return Ok(());
        };
        let uid = spec.first_process()?.user().uid();
        let map =
            fs::read_to_string(format!("/proc/{pid}/uid_map")).action("read the uid mappings")?;
        let owner = map.lines().find_map(|line| {
            let range: Vec<u32> = line
                .split_whitespace()
                .filter_map(|number| number.parse().ok())
                .collect();
            let [inside, outside, size] = range[..] else {
                return None;
            };
            uid.checked_sub(inside)
                .filter(|offset| *offset < size)
                .map(|offset| outside + offset)
        });
        let delegated = fs::read_to_string("/sys/kernel/cgroup/delegate")
            .action("read the delegated cgroup files")?;
        for path in delegated
            .lines()
            .chain(["."])
            .map(|name| dir.join(name))
            .filter(|path| path.exists())
        {
            std::os::unix::fs::chown(&path, owner, None)
                .with_action(|| format!("chown {}", path.display()))?;
        }
        Ok(())
    }
}
