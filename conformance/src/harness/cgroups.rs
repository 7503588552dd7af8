//! Looking at a process's cgroups from the host.

use std::path::Path;

use super::read;

pub fn is_unified() -> bool {
    Path::new("/sys/fs/cgroup/cgroup.controllers").exists()
}

/// The cgroup that a process is in, from the top of the hierarchy that has `controller`.
#[track_caller]
pub fn path_of(pid: i32, controller: &str) -> String {
    let wanted = if is_unified() { "" } else { controller };
    let memberships = read(&format!("/proc/{pid}/cgroup"));
    let found = memberships.lines().find_map(|line| {
        let (names, path) = line.split_once(':')?.1.split_once(':')?;
        names.split(',').any(|name| name == wanted).then_some(path)
    });
    found.expect("the host has the controller").to_owned()
}

/// The folder of the cgroup at `path`.
pub fn folder(path: &str, controller: &str) -> String {
    let hierarchy = if is_unified() { "" } else { controller };
    format!("/sys/fs/cgroup/{hierarchy}{path}")
}

/// A file of the cgroup that a process is in, such as `pids.max`.
#[track_caller]
pub fn setting(pid: i32, file: &str) -> String {
    let controller = file.split('.').next().unwrap();
    let folder = folder(&path_of(pid, controller), controller);
    read(&format!("{folder}/{file}")).trim().to_owned()
}
