//! What the operator sees of each sandbox. Nothing here asks a guest, or wakes one.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Serialize;

use super::status::status;
use crate::egress;
use crate::model::{Claim, Config, Result, Status, Tier, pod_name, tenant_of};
use crate::state::Container;

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub id: String,
    /// The state root.
    pub root: PathBuf,
    pub pod: Option<String>,
    /// The IDs of the pod's other containers.
    pub members: Vec<String>,
    pub tier: Tier,
    pub tenant: Option<String>,
    pub policy: Option<String>,
    /// A container's, or `suspended`.
    pub status: String,
    /// What its cgroups on the host are charged for, less the page cache that it has not used lately.
    pub memory_bytes: u64,
    /// For a sandbox that has a policy and has not stopped.
    pub gateway_is_up: Option<bool>,
    /// The log with its traffic, unless that is another sandbox's.
    #[serde(skip)]
    pub traffic_log: Option<PathBuf>,
}

/// Each pod is one. One that cannot be read is left out with a warning.
pub fn overviews(containers: &[Container], config: &Config) -> Vec<Overview> {
    let by_dir: BTreeMap<_, _> = containers.iter().map(|it| (it.dir(), it)).collect();
    let mut pods: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for container in containers {
        let claimed = match Claim::of(container.spec(), config.engine) {
            Claim::Member { sandbox, .. } => Some(sandbox),
            _ => None,
        };
        let sandbox = container.sandbox_id().map(String::from).or(claimed);
        let sandbox = sandbox.and_then(|id| by_dir.get(&*container.dir().with_file_name(id)));
        // A claim alone must not hide a container behind one with a higher tier or a policy.
        let is_alike = |it: &&&Container| {
            it.tier() == container.tier()
                && it.policy_link().map(|it| it.token) == container.policy_link().map(|it| it.token)
        };
        let sandbox = sandbox.filter(is_alike).unwrap_or(&container);
        let members = pods.entry((sandbox.id(), sandbox.dir())).or_default();
        members.extend((sandbox.dir() != container.dir()).then_some(container));
    }
    let describe = |((id, dir), members): ((_, _), Vec<_>)| {
        let overview = overview(by_dir[dir], &members, config);
        (overview.inspect_err(|error| log::warn!("status of {id}: {error}"))).ok()
    };
    pods.into_iter().filter_map(describe).collect()
}

fn overview(sandbox: &Container, members: &[&Container], config: &Config) -> Result<Overview> {
    let status = status(sandbox)?;
    let is_owner = (sandbox.policy_link()).is_some_and(|it| it.gateway.is_some());
    let has_stopped = status == Status::Stopped;
    Ok(Overview {
        id: sandbox.id().into(),
        root: sandbox.dir().with_file_name("").components().collect(),
        pod: pod_name(sandbox.spec()),
        members: members.iter().map(|it| it.id().into()).collect(),
        tier: sandbox.tier(),
        tenant: (sandbox.record.tenant.clone())
            .or_else(|| tenant_of(sandbox.spec(), config).ok()?),
        policy: egress::policy_in_force(sandbox)?,
        status: match status {
            Status::Running if sandbox.is_suspended() => "suspended".into(),
            other => other.to_string(),
        },
        memory_bytes: members
            .iter()
            .chain([&sandbox])
            .map(|it| working_set(it))
            .sum(),
        gateway_is_up: (sandbox.policy_link().filter(|_| !has_stopped))
            .map(|link| egress::live_owner(link).is_ok()),
        traffic_log: sandbox.audit_path().filter(|_| is_owner).map(PathBuf::from),
    })
}

/// As the kubelet counts it.
fn working_set(container: &Container) -> u64 {
    let memory = container.cgroup().stats().memory;
    let inactive = ["total_inactive_file", "inactive_file"].map(|name| memory.raw.get(name));
    (memory.usage.usage).saturating_sub(*inactive.into_iter().flatten().next().unwrap_or(&0))
}
