//! Taking the network from a live sandbox that began without a policy.
//!
//! It gets no gateway, and no replies either: nothing has noted who opened the connections that it has.

use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;

use oci_spec::runtime::LinuxNamespaceType::{Network, User};
use oci_spec::runtime::{Capability, Process};
use runtier_audit::{Event, PolicyInForce};
use runtier_container::Context;
use runtier_container::namespaces::{Namespace, is_same};
use runtier_container::spec::SpecExt;
use runtier_network::firewall::Firewall;

use super::identity::Identity;
use super::policy_file::PolicyFile;
use crate::host_rules::is_host_namespace;
use crate::model::{Error, Result};
use crate::state::{Container, CutOff, index, networks};

/// With one of these, a process on the host's kernel can get past a firewall.
const TOO_POWERFUL: [(Capability, &str); 3] = [
    (Capability::NetRaw, "CAP_NET_RAW"),
    (Capability::NetAdmin, "CAP_NET_ADMIN"),
    (Capability::SysAdmin, "CAP_SYS_ADMIN"),
];

pub fn cut_off(container: &Container, policy: &PolicyFile) -> Result<()> {
    if !policy.rules.is_within(&Default::default()) {
        return Err(Error::Policy(
            "the container was created without a policy, so it can get only one that allows nothing, such as offline".into(),
        ));
    }
    policy.admit(container.record.tenant.as_deref(), false)?;
    let mut container = container.clone();
    let _lock = container.lock()?;
    let network = network_of(&container).ok_or(Error::NotRunning)?;
    let (path, own) = (path_of(&network), container.dir().canonicalize().ok());
    let is_there = |it: Namespace| is_same(&path_of(&it), &path);
    let mut residents = index::all()?;
    residents.retain(|it| Some(it.dir()) != own.as_deref() && network_of(it).is_some_and(is_there));
    residents.insert(0, container.clone());

    let has_users = residents
        .iter()
        .any(|it| it.spec().namespace(User).is_some());
    let obstacle = match residents.iter().find_map(obstacle_in) {
        None if is_host_namespace(&path, Network)? => Some("it is the host's network".into()),
        // Its sockets and its other processes may still be in the real one.
        None if network.depth_of_owner() > usize::from(has_users) => {
            Some("its first process has moved to a network namespace of its own".into())
        }
        other => other,
    };
    if let Some(obstacle) = obstacle {
        return Err(Error::Policy(format!(
            "the network cannot be cut off, since {obstacle}: pause or stop the container instead"
        )));
    }

    let cookie = networks::require_cookie(&network)?;
    network.visit(|| {
        runtier_network::cut_off_guest().action("attach a tc program to the tap")?;
        (Firewall::open().and_then(|it| it.cut_off(cookie)))
            .action("add the nftables table \"runtier\" to the network namespace")
    })?;
    let each = residents.iter().map(|it| remember(it, policy, cookie));
    each.fold(Ok(()), Result::and).map_err(|error| {
        Error::Policy(format!(
            "the network is cut off, but that could not be saved; apply the policy again: {error}"
        ))
    })
}

/// By any thread of its first process, since the main one may have ended.
fn network_of(container: &Container) -> Option<Namespace> {
    let process = container.process().ok()??;
    let threads = std::fs::read_dir(format!("/proc/{}/task", process.pid())).ok()?;
    (threads.flatten()).find_map(|it| Namespace::open(Network, &it.path().join("ns/net")).ok())
}

fn path_of(namespace: &Namespace) -> PathBuf {
    format!("/proc/self/fd/{}", namespace.as_fd().as_raw_fd()).into()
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

/// So that it has the policy itself after a restart. A full disk stops only the later steps.
fn remember(resident: &Container, policy: &PolicyFile, network: u64) -> Result<()> {
    resident.audit_if_possible(&Event::Policy(PolicyInForce {
        policy: policy.name.clone(),
        digest: policy.digest(),
    }));
    Identity::of(resident.id(), resident.bundle_dir(), resident.spec()).switch_to(&policy.name)?;
    let policy = policy.name.clone();
    CutOff { policy, network }.save(resident)?;
    networks::enter(resident, network)
}
