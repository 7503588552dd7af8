//! The runtime's side of `create`: it plans, forks the supervisor, and waits until that is ready.

use oci_spec::runtime::{Linux, LinuxNamespaceType, LinuxResources, Spec};
use runtier_container::Launched;
use runtier_container::namespaces::Namespace;
use runtier_container::spec::SpecExt;
use runtier_network::Restraint;
use runtier_protocol::{ProcessKey, Request};

use super::control::{self, json};
use super::disk::Disk;
use super::supervisor::{Origin, Setup, Workload};
use super::template::Templates;
use super::view::View;
use super::vmm_files::VmmFiles;
use super::{checkpoint, settings};
use crate::admission::Role;
use crate::admission::guest::{self, Plan};
use crate::backend::proxy::{self, Milestone, Proxy, Stdio};
use crate::backend::{Creation, Spawned};
use crate::host::host_size;
use crate::model::{Bounds, CreateOptions, Error, Result, limits, tenant_of};
use crate::state::Roster;

pub fn spawn(creation: Creation<'_>, options: CreateOptions) -> Result<Spawned<'_>> {
    let (planned, admitted, config) = (creation.container, creation.admitted, creation.config);
    let (subject, spec, cgroup) = (planned.subject(), planned.spec(), planned.cgroup());
    guest::check_options(&options, creation.confinement)?;
    let mut bounds = Bounds::of(spec, &config.vm, host_size())?;
    let plan = Plan::of(spec, &admitted.role, bounds.disk_mib.is_some())?;
    let open = |saved| checkpoint::open(saved, &plan.layout(), &mut bounds);
    let mut saved = admitted.checkpoint.as_ref().map(open).transpose()?;
    let is_idle = matches!(admitted.role, Role::Sandbox);
    let size = Roster::create(planned, bounds, plan.layout(), is_idle)?.size();
    let size = saved
        .as_ref()
        .map_or(size, |saved| size.covering(saved.size));
    let resources = spec.resources().cloned().unwrap_or_default();
    let host_limits = limits::for_host(&resources, size);

    let vmm_files = VmmFiles::require(&config.vm)?;
    let contents = saved.as_ref().and_then(|saved| saved.disk.as_ref());
    let disk = (bounds.disk_mib).map(|mib| Disk::create(&config.vm, mib, contents));
    let disk = disk.transpose()?;
    let first_request = match saved {
        Some(_) => Request::Update(ProcessKey::FIRST, json(&limits::for_guest(&resources)?)?),
        None => {
            let container = control::new_container(&plan, creation)?;
            Request::Create(ProcessKey::FIRST, container)
        }
    };
    let templates = Templates::new(config)?;
    // A template has no disk, and none can be added.
    let may_clone = saved.is_none() && disk.is_none() && config.uses_templates();
    let tenant = tenant_of(spec, config)?.filter(|_| may_clone);
    let template = tenant.map(|tenant| templates.origin(&vmm_files, tenant, size));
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
    let setup = Setup {
        subject,
        state_dir: planned.dir(),
        namespaces,
        vmm_files,
        origin,
        disk,
        size,
        cgroup,
        restraint: match (&admitted.policy, config.vm.allow_any_source) {
            (Some(_), _) => Restraint::Policy,
            (None, false) => Restraint::OwnSources,
            (None, true) => Restraint::None,
        },
        workload: Workload {
            first_request,
            settings: settings::of_host(),
            view: View::of(&plan),
            stdio,
            exec_fifo: planned.exec_fifo().create()?,
            orders: control::listen(planned.dir())?,
        },
        sources: plan.sources,
        log: options.log,
    };
    let logs = options.log.is_some();
    let supervisor = Proxy::fork(&cgroup.first_entrance(), logs, |creator| setup.run(creator))?;
    let supervisor = supervisor.until_entered()?;
    let pid = supervisor.pid();
    Ok(Spawned::new(pid, move |_| {
        (cgroup.confine(&while_booting(spec, &host_limits), pid)).map_err(Error::Launch)?;
        proxy::run_runtime_hooks(subject, pid)?;
        let child = supervisor.until_ready(|milestone| {
            // The next sandbox builds it anew.
            if let (Milestone::NoGuest, Some(name)) = (milestone, &unproven) {
                templates.discard(name);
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
