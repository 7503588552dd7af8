//! The runtime's side of `create`: it plans, forks the supervisor, and waits until that is ready.

use oci_spec::runtime::{Linux, LinuxNamespaceType, LinuxResources, Spec};
use runtier_container::Launched;
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;
use runtier_network::Restraint;
use runtier_protocol::{ProcessKey, Request};

use super::{Brief, Origin, Workload};
use crate::admission::Terms;
use crate::pod::{Role, tenant_of};
use crate::vm::control::{self, json};
use crate::vm::disk::Disk;
use crate::vm::host::Equipment;
use crate::vm::plan::size::{Bounds, Size};
use crate::vm::plan::{self, Plan, limits};
use crate::vm::pod::Roster;
use crate::vm::proxy::{self, Milestone, Proxy, Stdio};
use crate::vm::view::View;
use crate::vm::{Checkpoint, Templates, settings};
use crate::{Config, Container, CreateOptions, Error, Result};

pub fn create(
    container: &mut Container,
    terms: &Terms,
    options: CreateOptions,
    config: &Config,
) -> Result<Launched> {
    let planned = container.clone();
    let (subject, spec, cgroup) = (planned.subject(), planned.spec(), planned.cgroup());
    plan::check_options(&options, &terms.confinement)?;
    let mut bounds = Bounds::of(spec, &config.vm, Size::of_host())?;
    let plan = Plan::of(spec, &terms.role, bounds.disk_mib.is_some())?;
    let open = |checkpoint: &Checkpoint| checkpoint.open(&plan.layout(), &mut bounds);
    let mut saved = terms.checkpoint.as_ref().map(open).transpose()?;
    let is_idle = matches!(terms.role, Role::Sandbox);
    let size = Roster::create(&planned, bounds, plan.layout(), is_idle)?.size();
    let size = saved
        .as_ref()
        .map_or(size, |saved| size.covering(saved.size));
    let resources = spec.resources().cloned().unwrap_or_default();
    let host_limits = limits::for_host(&resources, size);

    let equipment = Equipment::require(&config.vm)?;
    let contents = saved.as_ref().and_then(|saved| saved.disk.as_ref());
    let disk = (bounds.disk_mib).map(|mib| Disk::create(&config.vm, mib, contents));
    let disk = disk.transpose()?;
    let first_request = match saved {
        Some(_) => Request::Update(ProcessKey::FIRST, json(&limits::for_guest(&resources)?)?),
        None => {
            let container = plan.new_container(subject, &terms.confinement, &options)?;
            Request::Create(ProcessKey::FIRST, container)
        }
    };
    let templates = Templates::new(config)?;
    // A template has no disk, and none can be added.
    let may_clone = saved.is_none() && disk.is_none() && config.vm.templates != Some(false);
    let tenant = tenant_of(spec, config)?.filter(|_| may_clone);
    let template = tenant.map(|tenant| templates.origin(&equipment, tenant, size));
    let (from_template, unproven) = template.transpose()?.flatten().unzip();
    let unsent = saved.as_mut().map(|it| std::mem::take(&mut it.unsent));
    let origin = (saved.map(|saved| Origin::image(saved.image, saved.size, &config.vm)))
        .or(from_template)
        .unwrap_or_else(|| Origin::kernel(size, bounds.most, &config.vm));

    let (mut stdio, terminal) = Stdio::prepare(spec.first_process()?, options.io)?;
    stdio.unsent = unsent.unwrap_or_default();
    let mut namespaces = Namespace::named_by(spec)?;
    // The guest makes one like it.
    namespaces.retain(|namespace| namespace.kind != LinuxNamespaceType::User);
    let brief = Brief {
        subject,
        state_dir: planned.dir(),
        namespaces,
        equipment,
        origin,
        disk,
        size,
        cgroup,
        restraint: match (&terms.guard, config.vm.allow_any_source) {
            (Some(_), _) => Restraint::Policy,
            (None, false) => Restraint::OwnSources,
            (None, true) => Restraint::None,
        },
        workload: Workload {
            first_request,
            settings: settings::of_host(),
            view: View::of(&plan),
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
    let child = supervisor.until_ready(|stage| match stage {
        Milestone::Entered => {
            (cgroup.confine(&while_booting(spec, &host_limits), pid)).map_err(Error::Launch)?;
            terms.seal_network(container, pid)?;
            proxy::run_runtime_hooks(subject, pid)
        }
        // The next sandbox builds it anew.
        Milestone::NoGuest => {
            unproven.iter().for_each(|name| templates.discard(name));
            Ok(())
        }
        Milestone::Mounted => Ok(()),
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
