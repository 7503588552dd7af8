//! Finding the host's hierarchies, and making a container's folders in them.

use std::fs;
use std::path::Path;

use oci_spec::runtime::{Linux, Spec};
use rustix::fs::{Access, access};
use rustix::io::Errno;

use super::files::{read, write};
use super::host::{CGROUP_ROOT, host_is_unified, without_dots};
use super::{Cgroup, Hierarchy, RdtGroup, Scope, ownership};
use crate::spec::SpecExt;
use crate::{Context, Error, Result, mountinfo};

/// The caller's say in where a container's cgroups go.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    /// `cgroupsPath` is `slice:prefix:name`, and systemd makes the cgroup.
    pub systemd: bool,
    /// Goes without the cgroups that the user may not create, as long as no limit needs them.
    pub rootless: bool,
}

impl Cgroup {
    /// Chooses the folders and checks that they are free, but makes nothing, so that the caller
    /// can record them first.
    pub fn plan(spec: &Spec, id: &str, placement: Placement) -> Result<Self> {
        let named = spec.linux_field(Linux::cgroups_path);
        let (scope, path) = if placement.systemd {
            let (scope, folder) = Scope::plan(spec, id, placement.rootless)?;
            (Some(scope), &Path::new("/").join(folder))
        } else {
            (None, &named.cloned().unwrap_or_else(|| id.into()))
        };
        let below = without_dots(path);
        if below.as_os_str().is_empty() {
            return Err(Error::Spec(format!(
                "cgroupsPath {path:?} names no cgroup of the container's own"
            )));
        }
        let unified = host_is_unified();
        let mut hierarchies = hierarchies_of("self", unified)?;
        for hierarchy in &mut hierarchies {
            let base = match hierarchy.dir.parent() {
                _ if path.is_absolute() => &hierarchy.mount,
                // A v2 cgroup that holds the caller can give no controllers to a child.
                Some(parent) if unified && hierarchy.dir != hierarchy.mount => parent,
                _ => &hierarchy.dir,
            };
            hierarchy.dir = base.join(&below);
        }
        if placement.rootless && scope.is_none() {
            let mounted = hierarchies.len();
            hierarchies.retain(|hierarchy| may_create(&hierarchy.dir));
            if named.is_some() && hierarchies.is_empty() && mounted > 0 {
                return Err(Errno::ACCESS).with_action(|| {
                    format!("unable to apply cgroup configuration: create {path:?}")
                });
            }
        }
        let cgroup = Self {
            unified,
            hierarchies,
            rootless: placement.rootless,
            rdt: spec
                .linux_field(Linux::intel_rdt)
                .map(|rdt| RdtGroup::plan(rdt, id))
                .transpose()?,
            scope,
            mark: Some(ownership::new_mark()),
        };
        cgroup.check_unused()?;
        Ok(cgroup)
    }

    /// Deleting the container would kill the others in its cgroup.
    fn check_unused(&self) -> Result<()> {
        let count = self.pids()?.len();
        if count > 0 {
            return Err(Error::Refused(format!(
                "container's cgroup is not empty: {count} process(es) found"
            )));
        }
        if self.is_frozen() {
            return Err(Error::Refused(
                "container's cgroup unexpectedly frozen".into(),
            ));
        }
        Ok(())
    }

    /// Under the systemd driver the folders appear only when the first process is forked.
    pub fn create(&self) -> Result<()> {
        match self.scope {
            Some(_) => Ok(()),
            None => self.make_dirs(),
        }
    }

    pub(super) fn make_dirs(&self) -> Result<()> {
        for hierarchy in &self.hierarchies {
            fs::create_dir_all(&hierarchy.dir).with_action(|| {
                format!(
                    "unable to apply cgroup configuration: mkdir {}",
                    hierarchy.dir.display()
                )
            })?;
            if self.unified {
                enable_controllers(hierarchy)?;
            } else if hierarchy.controllers.iter().any(|name| name == "cpuset") {
                inherit_cpuset(&hierarchy.dir, &hierarchy.mount)?;
            }
        }
        self.mark_as_ours();
        Ok(())
    }
}

fn may_create(dir: &Path) -> bool {
    dir.ancestors()
        .find(|dir| dir.exists())
        .is_some_and(|dir| access(dir, Access::WRITE_OK).is_ok())
}

/// The mounted hierarchies, each with the folder that `process` (a pid, or "self") is in.
pub(super) fn hierarchies_of(process: &str, unified: bool) -> Result<Vec<Hierarchy>> {
    let memberships = fs::read_to_string(format!("/proc/{process}/cgroup"))
        .action("read the process's cgroups")?;
    // A busy host's mount table is long, and v2 has no need of it.
    let mounts = if unified {
        Vec::new()
    } else {
        mountinfo::read(&["cgroup", "cgroup2"])?
    };
    let found = memberships.lines().filter_map(|line| {
        let (names, own) = line.split_once(':')?.1.split_once(':')?;
        let controllers: Vec<String> = names.split_terminator(',').map(str::to_owned).collect();
        let (mount, root) = if unified {
            controllers
                .is_empty()
                .then_some((Path::new(CGROUP_ROOT), Path::new("/")))?
        } else {
            // The last mount hides the earlier ones in its place.
            let mount = mounts.iter().rfind(|mount| {
                mount.point.parent() == Some(Path::new(CGROUP_ROOT))
                    && (mount.kind == "cgroup2") == controllers.is_empty()
                    && controllers
                        .iter()
                        .all(|name| mount.options.split(',').any(|option| option == name))
            })?;
            (mount.point.as_path(), mount.root.as_path())
        };
        let own = Path::new(own)
            .strip_prefix(root)
            .map(without_dots)
            .unwrap_or_default();
        let dir = mount.iter().chain(&own).collect();
        Some(Hierarchy {
            controllers,
            mount: mount.to_owned(),
            dir,
        })
    });
    Ok(found.collect())
}

/// Passes every controller down to the container. One that does not arrive fails the limit that needs it.
fn enable_controllers(hierarchy: &Hierarchy) -> Result<()> {
    let parents: Vec<&Path> = hierarchy
        .dir
        .ancestors()
        .skip(1)
        .take_while(|dir| dir.starts_with(&hierarchy.mount))
        .collect();
    for dir in parents.into_iter().rev() {
        let enabled = read(dir, "cgroup.subtree_control")?;
        for name in read(dir, "cgroup.controllers")?.split_whitespace() {
            if !enabled.split_whitespace().any(|other| other == name) {
                let _ = write(dir, "cgroup.subtree_control", format!("+{name}"));
            }
        }
    }
    Ok(())
}

/// A new v1 cpuset is empty, and no process can join it.
fn inherit_cpuset(dir: &Path, mount: &Path) -> Result<()> {
    let Some(parent) = dir.parent().filter(|_| dir != mount) else {
        return Ok(());
    };
    for file in ["cpuset.cpus", "cpuset.mems"] {
        if read(dir, file)?.is_empty() {
            inherit_cpuset(parent, mount)?;
            write(dir, file, read(parent, file)?)?;
        }
    }
    Ok(())
}
