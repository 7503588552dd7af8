//! Who lives in a guest. It is part of the sandbox's stored state.

use std::collections::{BTreeMap, BTreeSet};

use oci_spec::runtime::LinuxResources;
use runtier_container::spec::SpecExt;
use runtier_container::{Context, ProcessId};
use serde::{Deserialize, Serialize};

use super::container::Container;
use super::folder::Folder;
use crate::model::{Bounds, Error, Layout, Result, limits, name_in_pod};

/// A folder, so that it has a lock of its own.
const FOLDER: &str = "guest";
pub const FILE: &str = "roster.json";

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Roster {
    /// Only a guest under KVM has a size.
    pub bounds: Option<Bounds>,
    pub layout: Layout,
    /// A sandbox that only holds namespaces takes no room unless it has a limit.
    sandbox_is_idle: bool,
    sandbox_limits: LinuxResources,
    members: BTreeMap<String, Member>,
    /// Room in the host's limit for checkpoints on a tmpfs, which stay charged to their writer.
    pub copies_mib: u64,
    /// Whether its supervisor and its agent do. Both are of the release that started them.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub knows_snapshots: bool,
    /// Whether its guest has come from the snapshot that the pod names.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_forked: bool,
    /// Those that its members have had in the pod.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub names: BTreeSet<String>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Member {
    #[serde(rename = "stand_in")]
    proxy: ProcessId,
    limits: LinuxResources,
    oom_score: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    layout: Option<Layout>,
}

impl Roster {
    pub fn create(
        sandbox: &Container,
        bounds: Option<Bounds>,
        layout: Layout,
        sandbox_is_idle: bool,
        knows_snapshots: bool,
    ) -> Result<Self> {
        let roster = Self {
            bounds,
            layout,
            sandbox_is_idle,
            sandbox_limits: sandbox.spec().resources().cloned().unwrap_or_default(),
            members: BTreeMap::new(),
            copies_mib: 0,
            knows_snapshots,
            is_forked: false,
            names: BTreeSet::new(),
        };
        let folder = folder(sandbox)?;
        std::fs::create_dir(folder.path())
            .with_action(|| format!("create {}", folder.path().display()))?;
        folder.write(FILE, &roster).map(|()| roster)
    }

    /// Without the members that have stopped.
    pub fn read(sandbox: &Container) -> Result<Self> {
        let mut roster: Self = folder(sandbox)?.read(FILE)?;
        (roster.members).retain(|_, member| !matches!(member.proxy.open(), Ok(None)));
        Ok(roster)
    }

    pub fn change(sandbox: &Container, change: impl FnOnce(&mut Self)) -> Result<()> {
        let folder = folder(sandbox)?;
        let _lock = folder.lock()?;
        let mut roster = Self::read(sandbox)?;
        change(&mut roster);
        folder.write(FILE, &roster)
    }

    pub fn check_knows_snapshots(&self) -> Result<()> {
        if !self.knows_snapshots {
            let reason = "the sandbox's guest was booted by an earlier release, which cannot suspend it or take snapshots";
            return Err(Error::WrongState(reason.into()));
        }
        Ok(())
    }

    fn is_of_an_earlier_release(&self) -> bool {
        self.bounds.is_some() && !self.knows_snapshots
    }

    pub fn layout_of(&self, sandbox: &Container, id: &str) -> Option<&Layout> {
        if id == sandbox.id() {
            return Some(&self.layout);
        }
        self.members.get(id)?.layout.as_ref()
    }

    pub fn join(&mut self, member: &Container, limits: LinuxResources, layout: Layout) {
        self.enter(member, limits);
        self.names
            .extend(name_in_pod(member.spec()).map(String::from));
        (self.members.entry(member.id().into())).and_modify(|it| it.layout = Some(layout));
    }

    pub fn has_members(&self) -> bool {
        !self.members.is_empty()
    }

    /// The pid of each, with its member's ID.
    pub fn proxies(&self) -> Vec<(i32, String)> {
        let pair = |(id, member): (&String, &Member)| (member.proxy.pid, id.clone());
        self.members.iter().map(pair).collect()
    }

    pub fn enter(&mut self, container: &Container, limits: LinuxResources) {
        match container.sandbox_id().and(container.process_id()) {
            Some(proxy) => {
                let process = container.spec().process().as_ref();
                let oom_score = process.and_then(|process| process.oom_score_adj());
                let member = Member {
                    proxy,
                    limits,
                    oom_score,
                    layout: self.members.remove(container.id()).and_then(|it| it.layout),
                };
                self.members.insert(container.id().to_owned(), member);
            }
            None => self.sandbox_limits = limits,
        }
    }

    pub fn disk_mib(&self) -> Option<u64> {
        self.bounds?.disk_mib
    }

    pub fn is_pod(&self) -> bool {
        self.sandbox_is_idle || self.has_members()
    }

    /// The sandbox's own, on the processors that the members have between them.
    pub fn limits_on_host(&self) -> LinuxResources {
        let cpuset = |limits: LinuxResources| limits.cpu().as_ref()?.cpus().clone();
        let cpusets = self.workloads().into_iter().map(cpuset);
        let cpusets: Option<Vec<_>> = cpusets.map(|one| one.filter(|it| !it.is_empty())).collect();
        let mut limits = self.sandbox_limits.clone();
        if let Some(cpusets) = cpusets.filter(|_| self.has_members()) {
            let cpu = limits.cpu_mut().get_or_insert_default();
            cpu.set_cpus(Some(cpusets.join(",")));
        }
        limits
    }

    /// The lowest of the members', if there are any.
    pub fn oom_score(&self) -> Option<i32> {
        let scores = self.members.values().map(|it| it.oom_score.unwrap_or(0));
        scores.min()
    }

    pub fn workloads(&self) -> Vec<LinuxResources> {
        let own = &self.sandbox_limits;
        let own =
            Some(own).filter(|own| !self.sandbox_is_idle || limits::memory_mib(own).is_some());
        let members = self.members.values().map(|member| &member.limits);
        own.into_iter().chain(members).cloned().collect()
    }
}

pub fn folder(sandbox: &Container) -> Result<Folder> {
    Folder::of(sandbox.dir(), FOLDER)
}

impl Container {
    /// An agent ends its guest on a request that it does not know.
    pub(crate) fn check_runs_modules(&self) -> Result<()> {
        let sandbox = self.sandbox_id().map(|id| self.sibling(id)).transpose()?;
        if Roster::read(sandbox.as_ref().unwrap_or(self))
            .is_ok_and(|it| it.is_of_an_earlier_release())
        {
            let reason = "the sandbox's guest was booted by an earlier release, which cannot run WebAssembly";
            return Err(Error::WrongState(reason.into()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    /// The fixture is what a release wrote. It never changes: a new format gets a new one.
    #[test]
    fn a_released_roster_opens_whole() {
        let written = include_str!("../../fixtures/roster-1/roster.json");
        let roster: super::Roster = serde_json::from_str(written).unwrap();
        assert_eq!(serde_json::to_string(&roster).unwrap(), written);
        let size = roster.bounds.unwrap().size_for(&roster.workloads());
        assert_eq!(size.memory_mib, 128);

        let member = r#"{"a":{"stand_in":{"pid":7,"startTime":1},"limits":{},"oom_score":null}}"#;
        let roster: super::Roster = serde_json::from_str(&written.replace("{}", member)).unwrap();
        assert_eq!(roster.proxies(), [(7, "a".into())]);
    }
}
