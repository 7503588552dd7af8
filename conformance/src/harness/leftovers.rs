//! Finds the processes, mounts, cgroups and state that a case left behind.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Pid, Signal, kill_process};

use super::mounts::mounts;
use super::wait::poll;
use super::{Case, Census};

impl Case {
    /// No process, mount, cgroup or state entry. The end of every case checks this.
    pub fn assert_nothing_is_left(&self) {
        assert_none(self);
    }
}

pub fn assert_none(case: &Case) {
    // A process that was told to end may take a moment.
    poll(|| processes().is_empty().then_some(()));
    let mut found: Vec<String> = Vec::new();
    found.extend(
        processes()
            .iter()
            .map(|(pid, name)| format!("process {pid} ({name})")),
    );

    let (expected, actual) = (case.expected_mounts.lock().unwrap().clone(), mounts());
    let added = actual.iter().filter(|each| !expected.contains(each));
    found.extend(added.map(|mount| format!("mount {mount}")));

    found.extend(
        cgroups(case)
            .iter()
            .map(|path| format!("cgroup {}", path.display())),
    );
    let state = entries(Path::new(&case.state_root()));
    found.extend(state.iter().map(|path| format!("state {}", path.display())));
    assert!(found.is_empty(), "left behind: {found:#?}");
}

/// Cleans up after a failed case, without relying on the runtime that has just failed.
pub fn remove(case: &Case) {
    poll(|| {
        for (pid, _) in processes() {
            let _ = kill_process(Pid::from_raw(pid)?, Signal::KILL);
        }
        cgroups(case)
            .iter()
            .for_each(|cgroup| remove_cgroup(cgroup));
        (processes().is_empty() && cgroups(case).is_empty()).then_some(())
    });
}

fn processes() -> Vec<(i32, String)> {
    let all = Census::default().descendants().into_iter();
    all.map(|each| (each.pid, each.name)).collect()
}

/// A case's cgroups are at the top of a hierarchy: /sys/fs/cgroup itself, or a folder in it on v1.
fn cgroups(case: &Case) -> Vec<PathBuf> {
    let top = Path::new("/sys/fs/cgroup");
    let mut found = entries(top);
    if !top.join("cgroup.controllers").exists() {
        found = found
            .iter()
            .flat_map(|hierarchy| entries(hierarchy))
            .collect();
    }
    found.retain(|path| path.to_string_lossy().contains(&case.token));
    found
}

fn remove_cgroup(cgroup: &Path) {
    // On cgroup v1 a frozen process does not die until it is thawed.
    let _ = fs::write(cgroup.join("freezer.state"), "THAWED");
    for child in entries(cgroup).iter().filter(|path| path.is_dir()) {
        remove_cgroup(child);
    }
    let _ = fs::remove_dir(cgroup);
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| entry.path()).collect()
}
