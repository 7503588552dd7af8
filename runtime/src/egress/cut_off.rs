//! Taking the network from a live sandbox that began without a policy.
//!
//! It gets no gateway, and no replies either: nothing has noted who opened the connections that it has.

use std::path::PathBuf;

use oci_spec::runtime::LinuxNamespaceType::Network;
use oci_spec::runtime::{Capability, Process};
use runtier_audit::{Event, PolicyInForce};
use runtier_container::namespaces::{Namespace, is_same};
use runtier_container::{Context, ProcessHandle};
use runtier_network::firewall::Firewall;
use serde::{Deserialize, Serialize};

use super::identity::Identity;
use super::policy_file::PolicyFile;
use crate::host_rules::is_host_namespace;
use crate::model::{Error, Result};
use crate::state::{Container, index, networks};

const FILE: &str = "cut-off.json";
/// With one of these, a process on the host's kernel can get past a firewall.
const TOO_POWERFUL: [(Capability, &str); 3] = [
    (Capability::NetRaw, "CAP_NET_RAW"),
    (Capability::NetAdmin, "CAP_NET_ADMIN"),
    (Capability::SysAdmin, "CAP_SYS_ADMIN"),
];

/// In the folder of each container that was in the namespace.
#[derive(Serialize, Deserialize)]
pub struct CutOff {
    pub policy: String,
    /// The namespace's cookie, which is also the token of its denial.
    pub network: u64,
}

impl CutOff {
    pub fn of(container: &Container) -> Result<Option<Self>> {
        match container.folder().read(FILE) {
            Err(Error::NotFound) => Ok(None),
            other => other.map(Some),
        }
    }
}

pub fn cut_off(container: &Container, policy: &PolicyFile) -> Result<()> {
    if !policy.rules.is_within(&Default::default()) {
        return Err(Error::Policy(
            "the container was created without a policy, so it can get only one that allows nothing, such as offline".into(),
        ));
    }
    policy.admit(container.record.tenant.as_deref(), false)?;
    let mut locked = container.clone();
    let _lock = locked.lock()?;
    let process = locked.process()?.ok_or(Error::NotRunning)?;
    let network = Namespace::of(process.pid(), Network)?;
    let mut residents = index::all()?;
    let is_there = |it: ProcessHandle| is_same(&path_of(&it), &path_of(&process));
    let own = container.dir().canonicalize().ok();
    residents.retain(|it| {
        Some(it.dir()) != own.as_deref() && it.process().ok().flatten().is_some_and(is_there)
    });
    residents.insert(0, locked.clone());
    let is_hosts = is_host_namespace(&path_of(&process), Network)?;
    let obstacle = (residents.iter().find_map(obstacle_in))
        .or(is_hosts.then(|| "it is the host's network".into()));
    if let Some(obstacle) = obstacle {
        return Err(Error::Policy(format!(
            "the network cannot be cut off, since {obstacle}: pause or stop the container instead"
        )));
    }

    let cookie = networks::cookie_of(&network)?;
    let cookie = cookie.ok_or(Error::Policy("a policy needs Linux 5.14".into()))?;
    network.visit(|| {
        runtier_network::cut_off_guest().action("attach a tc program to the tap")?;
        (Firewall::open().and_then(|it| it.cut_off(cookie)))
            .action("add the nftables table \"runtier\" to the network namespace")
    })?;
    let remember = |resident| remember(resident, policy, cookie);
    residents.iter().try_for_each(remember).map_err(|error| {
        Error::Policy(format!(
            "the network is cut off, but that could not be saved; apply the policy again: {error}"
        ))
    })
}

fn path_of(process: &ProcessHandle) -> PathBuf {
    format!("/proc/{}/ns/net", process.pid()).into()
}

fn obstacle_in(resident: &Container) -> Option<String> {
    let (id, tier) = (resident.id(), resident.tier());
    if !tier.isolates() {
        return Some(format!("{id} is in the {tier} tier"));
    }
    let process = resident
        .spec()
        .process()
        .as_ref()
        .filter(|_| !tier.has_own_kernel())?;
    let (_, name) = TOO_POWERFUL.iter().find(|it| may_have(process, it.0))?;
    Some(format!("{id} has {name}"))
}

fn may_have(process: &Process, capability: Capability) -> bool {
    process.capabilities().as_ref().is_some_and(|sets| {
        let may_gain = process.no_new_privileges() != Some(true);
        let gained = sets.bounding().iter().filter(|_| may_gain);
        (gained.chain(sets.permitted())).any(|set| set.contains(&capability))
    })
}

/// So that it has the policy itself after a restart.
fn remember(resident: &Container, policy: &PolicyFile, network: u64) -> Result<()> {
    resident.audit_if_possible(&Event::Policy(PolicyInForce {
        policy: policy.name.clone(),
        digest: policy.digest(),
    }));
    Identity::of(resident.id(), resident.bundle_dir(), resident.spec()).switch_to(&policy.name)?;
    let policy = policy.name.clone();
    resident.folder().write(FILE, &CutOff { policy, network })?;
    networks::enter(resident, network)
}
