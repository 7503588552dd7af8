//! Creating a container: admit it, record it, spawn its process, seal its network, release it.

use std::cell::Cell;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;
use std::time::SystemTime;

use oci_spec::runtime::LinuxNamespaceType;
use runtier_audit::Event;
use runtier_container::cgroup::Cgroup;
use runtier_container::spec::SpecExt;
use runtier_container::{Confinement, Context, Launched, ProcessId};

use super::backends::backend_of;
use super::check;
use super::delete::destroy;
use crate::admission::{Admitted, Bundle, Request};
use crate::backend::Creation;
use crate::egress::{self, Enforcement, Unsealed};
use crate::model::{Choice, Config, CreateOptions, Result, image_name, tenant_of};
use crate::state::earlier_image::EarlierImage;
use crate::state::{
    CONFINEMENT_FILE, Container, FORMAT_VERSION, Folder, NOTIFY_DIR, NOTIFY_NAME, Record,
    SPEC_FILE, StateRoot, audit_log_of, index, logged_args, read_only_bind,
};
use crate::wasm;

/// Unless this is false, the caller of [`create`] must run from a [sealed](crate::executable::seal) file.
pub fn exposes_the_runtime(bundle: &Bundle, floor: Choice) -> bool {
    let pids = bundle.spec.namespace(LinuxNamespaceType::Pid);
    let is_hidden = |choice: Choice| choice.tier.hides_the_runtime();
    pids.is_some_and(|it| it.path().is_some()) || !floor.for_spec(&bundle.spec).is_ok_and(is_hidden)
}

/// Creates a container in the tier that the bundle asks for, or at `floor` if that is higher.
/// Its process is a child of the caller. After a failure nothing is left.
pub fn create(
    root: &StateRoot,
    id: &str,
    mut bundle: Bundle,
    floor: Choice,
    config: &Config,
    mut options: CreateOptions,
) -> Result<(Container, Launched)> {
    let folder = Folder::of(root.path(), id)?;
    (options.restore.as_deref()).map_or(Ok(()), EarlierImage::recover)?;
    let request = Request {
        root,
        id,
        config,
        placement: options.placement,
        restore: options.restore.as_deref(),
    };
    let (Choice { tier, reason }, verdict) = request.admit(&mut bundle, floor)?;
    log::debug!("container {id} runs in the {tier} tier because of {reason}");
    // Before any refusal, which it would be of no use to mend.
    check::require(tier, config)?;
    let mut admitted = verdict?;
    if let Some(policy) = &mut admitted.policy {
        egress::check_io(&options.io)?;
        policy.issue_placeholders()?;
    }
    let confinement = admitted.confinement(&bundle.spec)?;
    let is_audited = admitted.policy.is_some() || config.audit.always;
    let audit = is_audited.then(|| audit_log_of(id, config)).transpose()?;

    let lock = folder.claim()?;
    // Until this has passed, the cgroup may be another container's and is not ours to clean up.
    let cgroup = match Cgroup::plan(&bundle.spec, id, options.placement) {
        Ok(cgroup) => cgroup,
        Err(error) => return folder.remove(lock).and(Err(error.into())),
    };
    let record = Record {
        version: FORMAT_VERSION,
        id: id.to_owned(),
        bundle: bundle.dir,
        tier,
        created: humantime::format_rfc3339_nanos(SystemTime::now()).to_string(),
        cgroup,
        process: None,
        no_new_keyring: options.no_new_keyring,
        sandbox: admitted.role.sandbox_id().map(str::to_owned),
        policy: (admitted.policy.as_ref()).map(|it| it.link(folder.path(), &bundle.spec)),
        audit,
        tenant: tenant_of(&bundle.spec, config).ok().flatten(),
        wasm: config.wasm.clone(),
        complete: false,
    };
    let mut container = Container {
        folder,
        record,
        spec: bundle.spec.into(),
    };
    let built = prepare(&mut container, &mut admitted, &confinement, &options).and_then(|()| {
        let mut compilation = None;
        // A saved process has its program.
        if options.restore.is_none() && admitted.fork.is_none() {
            (options.io.module, compilation) = wasm::for_first_process(&container)?;
        }
        let creation = Creation {
            container: &container.clone(),
            admitted: &admitted,
            confinement: &confinement,
            config,
            compilation: &Cell::new(compilation),
        };
        launch(&mut container, creation, options)
    });
    match built {
        Ok(launched) => Ok((container, launched)),
        Err(error) => {
            if let Err(cleanup) = destroy(&container, lock) {
                log::warn!("clean up after the failure: {cleanup}");
            }
            Err(error)
        }
    }
}

/// Fills the folder and makes the cgroup. The record comes first, so that `delete` finds the rest
/// even if we are killed.
fn prepare(
    container: &mut Container,
    admitted: &mut Admitted,
    confinement: &Confinement,
    options: &CreateOptions,
) -> Result<()> {
    if options.notify || admitted.policy.is_some() {
        admitted.forget_plan();
    }
    if options.notify {
        add_notify_socket(container);
    }
    let policy = admitted.policy.as_ref();
    if let Some(policy) = policy {
        policy.amend(Arc::make_mut(&mut container.spec), container.folder.path());
    }
    container.folder.write(SPEC_FILE, container.spec())?;
    container.folder.write(CONFINEMENT_FILE, confinement)?;
    container.save()?;
    index::enter(container)?;
    container.audit(&Event::Create {
        tier: container.tier().to_string(),
        tenant: container.record.tenant.clone(),
        image: image_name(container.spec()).map(|it| format!("{it:.512}")),
        args: (container.spec().process().iter())
            .flat_map(logged_args)
            .collect(),
        policy: policy.map(Enforcement::in_force),
        network: policy.and_then(Enforcement::joins).map(str::to_owned),
        restored: options.restore.is_some(),
        snapshot: admitted.fork.as_ref().map(|it| it.name.clone()),
    })?;
    if let Some(policy) = policy {
        policy.prepare(container)?;
    }
    if options.notify {
        let dir = container.dir().join(NOTIFY_DIR);
        std::fs::DirBuilder::new()
            .mode(0o755)
            .create(&dir)
            .with_action(|| format!("create {}", dir.display()))?;
    }
    Ok(container.cgroup().create()?)
}

fn launch(
    container: &mut Container,
    creation: Creation<'_>,
    options: CreateOptions,
) -> Result<Launched> {
    let spawned = backend_of(container.tier()).spawn(creation, options)?;
    container.record.process = Some(ProcessId::of(spawned.pid)?);
    let network = Unsealed::of(creation.admitted.policy.as_ref(), container, spawned.pid)?;
    // From here on a `delete` has processes to wait for, and a denial to lift.
    container.save()?;
    let sealed = network.seal(container)?;
    let launched = spawned.release(&sealed, container)?;
    sealed.settle(container)?;
    // Before it counts as created, so that nobody can start it unjudged.
    creation.admitted.verify(container)?;
    container.record.complete = true;
    container.save().map(|()| launched)
}

fn add_notify_socket(container: &mut Container) {
    let mount = read_only_bind(container.dir().join(NOTIFY_DIR), "/run/notify");
    let spec = Arc::make_mut(&mut container.spec);
    spec.mounts_mut().get_or_insert_default().push(mount);
    if let Some(process) = spec.process_mut() {
        process
            .env_mut()
            .get_or_insert_default()
            .push(format!("NOTIFY_SOCKET=/run/notify/{NOTIFY_NAME}"));
    }
}
