//! Planning a new KVM guest: its size, its disk, and what it starts from.

use std::fs::File;

use runtier_changes::Restoration;
use runtier_container::Context;
use runtier_container::spec::SpecExt;

use super::disk::Disk;
use super::machine::VmBoot;
use super::power::Origin;
use super::snapshot::fork;
use super::template::Templates;
use super::vmm_files::VmmFiles;
use super::{restore, settings, suspension};
use crate::admission::Role;
use crate::admission::guest::check_options;
use crate::backend::guest::create::{self, NewGuest};
use crate::backend::guest::supervisor::Idle;
use crate::backend::{Creation, Spawned};
use crate::egress::execution_fifo;
use crate::host::host_size;
use crate::model::{Bounds, CreateOptions, Result, Tier, annotations, limits, tenant_of};
use crate::state::{Roster, SUSPENDED_FILE};

pub fn spawn(creation: Creation<'_>, options: CreateOptions) -> Result<Spawned<'_>> {
    let (planned, admitted, config) = (creation.container, creation.admitted, creation.config);
    let spec = planned.spec();
    check_options(Tier::Vm, &options, creation.confinement)?;
    let mut bounds = Bounds::of(spec, &config.vm, host_size())?;
    let plan = admitted.plan(spec, bounds.disk_mib.is_some())?;
    let manifest = admitted.checkpoint.as_ref().map(|it| &it.manifest);
    let plan = plan.following(manifest.map(|it| &it.layout));
    let open = |saved| restore::open(saved, &plan.layout(), &mut bounds);
    let saved = admitted.checkpoint.as_ref().map(open).transpose()?;
    if let Some(snapshot) = &admitted.fork {
        fork::check(snapshot, planned, &plan.layout(), &mut bounds)?;
    }
    let snapshot = admitted
        .fork
        .as_ref()
        .filter(|it| !it.manifest.is_of_a_pod());
    let (forked, changes) = snapshot
        .map(|it| fork::open(it, planned))
        .transpose()?
        .unzip();
    let mut saved = saved.or(forked);
    let is_idle = matches!(admitted.role, Role::Sandbox);
    let knows_snapshots = manifest.is_none_or(|it| it.knows_snapshots);
    let roster = Roster::create(
        planned,
        Some(bounds),
        plan.layout(),
        is_idle,
        knows_snapshots,
    )?;
    let size = bounds.size_for(&roster.workloads());
    let size = (saved.as_ref()).map_or(size, |saved| size.covering(saved.size));

    let vmm_files = VmmFiles::require(&config.vm)?;
    let contents = saved.as_ref().and_then(|saved| saved.disk.as_ref());
    let disk = (bounds.disk_mib).map(|mib| Disk::create(&config.vm, mib, contents));
    let disk = disk.transpose()?;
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

    let settings = unsent.is_none().then(settings::of_host);
    let settings = settings.filter(|now| origin.settings.as_ref() != Some(now));

    let idle = |after| suspension::folder(&config.vm).map(|folder| Idle { after, folder });
    let mark = planned.dir().join(SUSPENDED_FILE);
    let new = NewGuest {
        plan,
        boot: VmBoot {
            vmm_files,
            origin,
            disk,
            mark: File::create(&mark).with_action(|| format!("create {}", mark.display()))?,
            executions: execution_fifo(planned, admitted.policy.as_ref())?,
            size,
            knows_snapshots,
            settings,
        },
        host_limits: limits::for_vm_host(&spec.resources().cloned().unwrap_or_default(), size),
        unsent,
        forked: snapshot.map(|it| it.manifest.counters),
        idle: annotations::idle_time(spec)?.map(idle).transpose()?,
    };
    // The next sandbox builds it anew.
    let discard = move || unproven.iter().for_each(|name| templates.discard(name));
    let spawned = create::spawn(creation, options, new, discard)?;
    let Some(snapshot) = snapshot else {
        return Ok(spawned);
    };
    Ok(spawned.and_then(move |container| {
        Roster::change(container, |roster| roster.is_forked = true)?;
        fork::mark(snapshot, container, admitted.policy.as_ref())?;
        Restoration::commit(changes.flatten());
        Ok(())
    }))
}
