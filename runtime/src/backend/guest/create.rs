//! The runtime's side of `create`: it forks the supervisor, and waits until that is ready.

use oci_spec::runtime::{Linux, LinuxCpu, LinuxNamespaceType, LinuxResources, Spec};
use runtier_container::Launched;
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;
use runtier_network::Restraint;
use runtier_protocol::{ProcessKey, Request};

use super::control::{self, json};
use super::supervisor::{Boot, Idle, Setup, Workload};
use super::view::View;
use crate::admission::guest::Plan;
use crate::backend::proxy::{self, Milestone, Proxy, Stdio};
use crate::backend::{Creation, Spawned};
use crate::model::{Counters, CreateOptions, Error, Result, limits};

pub struct NewGuest<B> {
    pub plan: Plan,
    pub boot: B,
    pub host_limits: LinuxResources,
    /// If it is restored, what each standard stream had yet to deliver.
    pub unsent: Option<[Vec<u8>; 3]>,
    /// If it is restored from a snapshot, that one's.
    pub forked: Option<Counters>,
    pub idle: Option<Idle>,
}

/// `on_failure` runs if the guest does not come up.
pub fn spawn<'a>(
    creation: Creation<'a>,
    mut options: CreateOptions,
    new: NewGuest<impl Boot>,
    on_failure: impl Fn() + 'a,
) -> Result<Spawned<'a>> {
    let (planned, tier) = (creation.container, creation.container.tier());
    let (subject, spec, cgroup) = (planned.subject(), planned.spec(), planned.cgroup());
    let first_request = match new.unsent {
        Some(_) => {
            let resources = spec.resources().cloned().unwrap_or_default();
            Request::Update(
                ProcessKey::FIRST,
                json(&limits::for_guest(tier, &resources)?)?,
            )
        }
        None => Request::Create(
            ProcessKey::FIRST,
            control::new_container(&new.plan, creation)?,
        ),
    };
    let bundle = planned.bundle_dir().to_string_lossy();
    let identity = control::identity(
        planned.id(),
        &bundle,
        &new.plan.spec,
        &new.plan.shared_memory,
    );
    let module = options.io.module.take();
    let (mut stdio, terminal) = Stdio::prepare(spec.first_process()?, options.io)?;
    stdio.unsent = new.unsent.unwrap_or_default();
    let mut namespaces = Namespace::named_by(spec)?;
    // The guest makes one like it.
    namespaces.retain(|namespace| namespace.kind != LinuxNamespaceType::User);
    let setup = Setup {
        subject,
        tier,
        state_dir: planned.dir(),
        namespaces,
        boot: new.boot,
        cgroup,
        restraint: match (
            &creation.admitted.policy,
            creation.config.vm.allow_any_source,
        ) {
            (Some(_), _) => Restraint::Policy,
            (None, false) => Restraint::OwnSources,
            (None, true) => Restraint::None,
        },
        workload: Workload {
            first_request,
            module,
            identity,
            forked: new.forked,
            idle: new.idle,
            starts_at_once: options.starts_at_once,
            view: View::of(&new.plan),
            stdio,
            exec_fifo: planned.exec_fifo().create()?,
            orders: control::listen(planned.dir())?,
        },
        sources: new.plan.sources,
        log: options.log,
    };
    let (logs, host_limits) = (options.log.is_some(), new.host_limits);
    let supervisor = Proxy::fork(&cgroup.first_entrance(), logs, |creator| setup.run(creator))?;
    let supervisor = supervisor.until_entered()?;
    let pid = supervisor.pid();
    Ok(Spawned::new(pid, move |container| {
        (cgroup.confine(&while_booting(spec, &host_limits), pid)).map_err(Error::Launch)?;
        if let Some(compilation) = creation.compilation.take() {
            cgroup.set_limits(&host_limits)?;
            compilation.run(container)?;
            let mut unlimited = LinuxCpu::default();
            unlimited.set_quota(Some(-1));
            if (host_limits.cpu().as_ref()).is_some_and(|cpu| cpu.quota().is_some()) {
                cgroup.set_limits(LinuxResources::default().set_cpu(Some(unlimited)))?;
            }
        }
        proxy::run_runtime_hooks(subject, pid)?;
        let child = supervisor.until_ready(|milestone| {
            if let Milestone::NoGuest = milestone {
                on_failure();
            }
            Ok(())
        })?;
        cgroup.set_limits(&host_limits)?;
        Ok(Launched { child, terminal })
    }))
}

/// What the host's cgroup is first set up from. The CPU quota comes after the boot, which it would
/// only slow down: none of the workload has run by then.
fn while_booting(spec: &Spec, limits: &LinuxResources) -> Spec {
    let mut limits = limits.clone();
    if let Some(cpu) = limits.cpu_mut() {
        cpu.set_quota(None).set_period(None).set_burst(None);
    }
    let mut linux = Linux::default();
    linux.set_resources(Some(limits));
    linux.set_intel_rdt(spec.linux_field(Linux::intel_rdt).cloned());
    let mut host = Spec::default();
    host.set_mounts(None).set_linux(Some(linux));
    host
}
