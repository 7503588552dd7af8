//! A container that a trial clone creates and never starts. Every sandbox begins much like it, so
//! it shows which of a template's pages its clones will write.

use std::path::Path;

use oci_spec::runtime::{Process, Root, Spec};
use runtier_container::{Confinement, Context};
use runtier_network::Topology;
use runtier_protocol::{LOOPBACK_PORT, NewContainer, ProcessKey, Request};
use rustix::mount::{MountFlags, mount};

use crate::admission::Role;
use crate::admission::guest::Plan;
use crate::backend::guest::control::json;
use crate::backend::guest::supervisor::{Agent, offer_streams};
use crate::model::Tier;
use crate::model::guest_error::{Error, Result};

/// Mounts its empty root on `dir`, so the caller must have a mount namespace of its own.
pub fn plan(dir: &Path) -> Result<Plan> {
    mount("runtier", dir, "tmpfs", MountFlags::empty(), c"size=64k").action("mount a tmpfs")?;
    let (mut spec, mut root, mut process) = (Spec::default(), Root::default(), Process::default());
    root.set_path(dir.into()).set_readonly(None);
    // The only program that there is.
    process.set_args(Some(vec!["/proc/self/exe".into()]));
    spec.set_root(Some(root)).set_process(Some(process));
    let plan = Plan::of(Tier::Vm, &spec, &Role::Alone, false);
    plan.map_err(|error| Error::Reported(error.to_string()))
}

pub fn perform(plan: &Plan, agent: &Agent) -> Result<()> {
    let _loopback = (agent.offers().offer(LOOPBACK_PORT)).action("offer a stream")?;
    let _streams = offer_streams(agent.offers(), ProcessKey::FIRST)?;
    agent.launch(Request::Network(json(&Topology::default())?))?;
    let container = NewContainer {
        id: "rehearsal".into(),
        bundle: "/".into(),
        spec: json(&plan.spec)?,
        confinement: json(&Confinement::default())?,
        sources: vec!["0".into()],
        shared_memory: plan.shared_memory.clone(),
        no_new_keyring: false,
    };
    (agent.launch(Request::Create(ProcessKey::FIRST, container))).map(drop)
}
