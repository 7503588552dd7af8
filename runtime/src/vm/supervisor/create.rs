//! The runtime's side of `create`: it plans, forks the supervisor, and waits until that is ready.

use oci_spec::runtime::{Linux, LinuxResources, Spec};
use runtier_container::Launched;
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;

use super::{Brief, Workload};
use crate::admission::Terms;
use crate::pod::Role;
use crate::vm::control;
use crate::vm::disk;
use crate::vm::host::Equipment;
use crate::vm::plan::size::{Bounds, Size};
use crate::vm::plan::{self, Plan, limits};
use crate::vm::pod::Roster;
use crate::vm::proxy::{self, Proxy, Stdio};
use crate::{Config, Container, CreateOptions, Error, Result, Tier};

const DEFAULT_BOOT_SECONDS: u64 = 60;

pub fn create(
    container: &mut Container,
    terms: &Terms,
    options: CreateOptions,
    config: &Config,
) -> Result<Launched> {
    let planned = container.clone();
    let (subject, spec, cgroup) = (planned.subject(), planned.spec(), planned.cgroup());
    plan::check_options(&options, &terms.confinement)?;
    let bounds = Bounds::of(spec, &config.vm, Size::of_host())?;
    let plan = Plan::of(spec, &terms.role, bounds.disk_mib.is_some())?;
    let new_container = plan.new_container(subject, &terms.confinement, &options)?;
    let size = Roster::create(&planned, bounds, matches!(terms.role, Role::Sandbox))?.size();
    let host_limits = limits::for_host(&spec.resources().cloned().unwrap_or_default(), size);
    let equipment = Equipment::open(&config.vm).map_err(|mut problems| {
        let problem = problems.remove(0);
        Error::Unavailable {
            tier: Tier::Vm,
            cause: problem.cause,
            cure: problem.cure,
        }
    })?;

    let disk_dir = config.vm.disk_dir.as_deref();
    let disk = bounds.disk_mib.map(|mib| disk::create(disk_dir, mib));
    let (stdio, terminal) = Stdio::prepare(spec.first_process()?, options.io)?;
    let boot_seconds = config.vm.boot_timeout_seconds;
    let brief = Brief {
        subject,
        state_dir: planned.dir(),
        namespaces: Namespace::named_by(spec)?,
        equipment,
        disk: disk.transpose()?,
        size,
        most: bounds.most,
        oom_echo: cgroup.oom_echo()?,
        boot_seconds: boot_seconds.unwrap_or(DEFAULT_BOOT_SECONDS).max(1),
        checks_sources: !config.vm.allow_any_source,
        workload: Workload {
            container: new_container,
            stdio,
            gate: planned.gate().build()?,
            orders: control::listen(planned.dir())?,
        },
        sources: plan.sources,
        log: options.log,
    };
    let logs = options.log.is_some();
    let supervisor = Proxy::fork(&cgroup.first_entrance(), logs, |creator| brief.run(creator))?;
    let pid = supervisor.pid();
    container.record_process(pid)?;
    let child = supervisor.until_ready(|_| {
        (cgroup.confine(&while_booting(spec, &host_limits), pid)).map_err(Error::Launch)?;
        proxy::run_runtime_hooks(subject, pid)
    })?;
    cgroup.set_limits(&host_limits)?;
    Ok(Launched { child, terminal })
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
