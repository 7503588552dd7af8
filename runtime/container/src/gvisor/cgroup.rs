//! gVisor's own cgroups, which are v1. It enforces the limit on pids. The others are only shown,
//! for programs that size themselves by them, and the host's cgroup holds the whole sandbox.

use std::fs;
use std::path::{Path, PathBuf};

use oci_spec::runtime::LinuxResources;
use rustix::mount::{MountFlags, mount};

use crate::cgroup::{CGROUP_ROOT, Stats};
use crate::{Context, Result};

const CONTROLLERS: [&str; 4] = ["cpu", "cpuacct", "memory", "pids"];

/// One container's, in each hierarchy.
pub struct Cgroups(String);

impl Cgroups {
    /// Once, before any container.
    pub fn mount_hierarchies() -> Result<()> {
        CONTROLLERS.into_iter().try_for_each(|controller| {
            let dir = Path::new(CGROUP_ROOT).join(controller);
            let options = std::ffi::CString::new(controller).expect("it has no NUL");
            fs::create_dir_all(&dir)
                .and_then(|()| {
                    Ok(mount(
                        "cgroup",
                        &dir,
                        "cgroup",
                        MountFlags::empty(),
                        &*options,
                    )?)
                })
                .with_action(|| format!("mount {}", dir.display()))
        })
    }

    pub(super) fn create(name: String) -> Result<Self> {
        let made = Self(name);
        for (_, dir) in made.each() {
            fs::create_dir(&dir).with_action(|| format!("create {}", dir.display()))?;
        }
        Ok(made)
    }

    /// Each controller, with the folder.
    pub(super) fn each(&self) -> impl Iterator<Item = (&'static str, PathBuf)> {
        (CONTROLLERS.into_iter()).map(|controller| (controller, self.dir(controller)))
    }

    fn dir(&self, controller: &str) -> PathBuf {
        Path::new(CGROUP_ROOT).join(controller).join(&self.0)
    }

    /// A file's name begins with its controller's.
    fn path(&self, file: &str) -> PathBuf {
        (self.dir(file.split('.').next().unwrap_or_default())).join(file)
    }

    pub(super) fn enter(&self) -> Result<()> {
        self.each().try_for_each(|(controller, dir)| {
            fs::write(dir.join("cgroup.procs"), "0")
                .with_action(|| format!("enter the {controller} cgroup"))
        })
    }

    /// Sets the limits that `resources` names.
    pub fn set_limits(&self, resources: &LinuxResources) -> Result<()> {
        let or_else = |limit: i64, none: &str| match limit {
            1.. => limit.to_string(),
            _ => none.to_owned(),
        };
        let cpu = resources.cpu().clone().unwrap_or_default();
        let memory = resources.memory().and_then(|memory| memory.limit());
        let pids = resources.pids().map(|pids| pids.limit());
        let period = cpu.period().filter(|period| *period > 0);
        let files = [
            ("pids.max", pids.map(|limit| or_else(limit, "max"))),
            (
                "memory.limit_in_bytes",
                memory.map(|limit| or_else(limit, &i64::MAX.to_string())),
            ),
            ("cpu.cfs_quota_us", cpu.quota().map(|it| or_else(it, "-1"))),
            ("cpu.cfs_period_us", period.map(|it| it.to_string())),
        ];
        for (file, value) in files {
            if let Some(value) = value {
                fs::write(self.path(file), value).with_action(|| format!("write {file}"))?;
            }
        }
        Ok(())
    }

    pub(super) fn pids(&self) -> Result<Vec<i32>> {
        let listed = fs::read_to_string(self.dir("pids").join("cgroup.procs"));
        let listed = listed.action("list the container's processes")?;
        Ok(listed.lines().flat_map(str::parse).collect())
    }

    pub fn stats(&self) -> Stats {
        let number = |file: &str| {
            let text = fs::read_to_string(self.path(file)).unwrap_or_default();
            text.trim().parse().unwrap_or(0)
        };
        let mut stats = Stats::default();
        stats.cpu.usage.total = number("cpuacct.usage");
        stats.cpu.usage.user = number("cpuacct.usage_user");
        stats.cpu.usage.kernel = number("cpuacct.usage_sys");
        stats.memory.usage.usage = number("memory.usage_in_bytes");
        stats.memory.usage.limit = number("memory.limit_in_bytes");
        stats.pids.current = number("pids.current");
        stats.pids.limit = number("pids.max");
        stats
    }

    /// One that stays goes with the sandbox.
    pub(super) fn remove(&self) {
        self.each().for_each(|(_, dir)| drop(fs::remove_dir(dir)));
    }
}
