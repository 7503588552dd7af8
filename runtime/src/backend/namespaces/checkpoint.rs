//! Checkpoints through CRIU: which containers can have one, and what is kept beside the images.

use oci_spec::runtime::{Linux, LinuxNamespace, LinuxNamespaceType as Kind, Spec};
use runtier_container::criu::{CgroupsMode, Criu, Dump, Options, Outside, Restore};
use runtier_container::seccomp::Filter;
use runtier_container::spec::SpecExt;
use runtier_container::spec::mount_options::MountOptions;
use runtier_container::{Confinement, Context, namespaces};

use super::{held, terms};
use crate::admission::criu_image::{CriuImage, Record, VERSION};
use crate::backend::{Creation, Spawned};
use crate::egress;
use crate::host::is_unprivileged;
use crate::model::{Architecture, CheckpointOptions, CreateOptions, Error, Result};
use crate::state::earlier_image::EarlierImage;
use crate::state::{Container, SPEC_FILE};

const CONFIG_ANNOTATION: &str = "org.criu.config";

pub fn save(container: &Container, given: &CheckpointOptions) -> Result<()> {
    let confinement = container.confinement()?;
    check(container, &confinement)?;
    let options = options_for(container, given.criu.clone())?;
    let criu = Criu::find()?;
    let (tier, spec, image) = (container.tier(), container.spec(), &given.image);
    let terms = terms::of(tier, spec, &confinement)?;
    let policy = egress::saved_policy(container)?;
    let dump = Dump {
        spec,
        cgroup: container.cgroup(),
        first: container.process()?.ok_or(Error::NotRunning)?.pid(),
        image,
        options: &options,
        leave_running: given.leave_running,
    };
    let commit = |outside: &Outside| {
        let record = Record {
            version: VERSION,
            architecture: Architecture::own(),
            tier,
            terms: terms.clone(),
            policy: policy.clone(),
            outside: outside.clone(),
            sizes: Default::default(),
        };
        record.publish(image)
    };
    let begin = || EarlierImage::set_aside(image, options.lazy_pages);
    let earlier = dump.run(&criu, begin, commit)?;
    Ok((earlier.discard()).with_action(|| format!("replace the images in {}", image.display()))?)
}

pub fn restore<'a>(
    creation: Creation<'a>,
    image: &'a CriuImage,
    given: CreateOptions,
) -> Result<Spawned<'a>> {
    let (planned, confinement) = (creation.container, creation.confinement);
    check_fit(image, planned, confinement)?;
    check(planned, confinement)?;
    if given.io.preserved > 0 {
        let reason = "restored processes cannot be given further descriptors";
        return Err(Error::Checkpoint(reason.into()));
    }
    let restore = Restore {
        subject: planned.subject(),
        cgroup: planned.cgroup(),
        image: &image.dir,
        outside: &image.record.outside,
        options: options_for(planned, given.criu)?,
        io: given.io,
        no_new_keyring: given.no_new_keyring,
        required: planned.tier().isolates().then_some(confinement),
    };
    let restoring = restore.begin(&Criu::find()?)?;
    Ok(Spawned::new(restoring.pid(), |container| {
        note_time_namespace(container)?;
        held::mark(container)?;
        Ok(restoring.finish()?)
    }))
}

fn check_fit(image: &CriuImage, planned: &Container, confinement: &Confinement) -> Result<()> {
    let (saved, tier) = (image.record.tier, planned.tier());
    let asked = terms::of(tier, planned.spec(), confinement)?;
    let reason = match &terms::differences(&image.record.terms, &asked)[..] {
        _ if saved != tier => {
            format!("the checkpoint is of the {saved} tier, and this container has the {tier} tier")
        }
        [] => return Ok(()),
        names => format!(
            "the bundle differs from the checkpoint's in {}",
            names.join(", ")
        ),
    };
    Err(Error::file(&image.dir, reason))
}

/// Refuses what CRIU would lose without a word, or could save but not bring back.
fn check(container: &Container, confinement: &Confinement) -> Result<()> {
    let spec = container.spec();
    let joins = |kind| spec.namespace(kind).is_some() && !spec.creates_namespace(kind);
    let maps_ids = |mount| MountOptions::of(mount).idmap.is_some();
    let link = container.policy_link();
    let obstacles = [
        (is_unprivileged(), "an unprivileged user runs"),
        (
            container.cgroup().dir("freezer").is_none(),
            "has no freezer cgroup",
        ),
        (
            !spec.creates_namespace(Kind::Mount),
            "has no mount namespace of its own",
        ),
        (joins(Kind::Cgroup), "joins a cgroup namespace"),
        (
            spec.mount_list().iter().any(maps_ids),
            "has an id-mapped mount",
        ),
        (
            confinement.filters.iter().any(Filter::notifies),
            "has a seccomp agent",
        ),
        (
            confinement.scope_signals || confinement.scope_abstract_sockets,
            "shares a namespace with the host and so has Landlock scopes",
        ),
        (
            link.is_some_and(|it| it.owner != container.dir()),
            "is under the policy of another container's network",
        ),
    ];
    match obstacles.into_iter().find(|it| it.0) {
        Some((_, obstacle)) => Err(Error::Checkpoint(format!(
            "CRIU cannot save or restore a container that {obstacle}"
        ))),
        None => Ok(()),
    }
}

/// In a tier that isolates, only the bundle decides what confines the processes.
fn options_for(container: &Container, mut options: Options) -> Result<Options> {
    let (tier, spec) = (container.tier(), container.spec());
    options.config_file = spec.annotation(CONFIG_ANNOTATION).map(Into::into);
    if !tier.isolates() {
        return Ok(options);
    }
    let refusal = if options.config_file.is_some() {
        format!("the annotation {CONFIG_ANNOTATION}, since its file can make CRIU run any program")
    } else if let Some(CgroupsMode::Full | CgroupsMode::Strict) = options.cgroups_mode {
        "the cgroup modes full and strict, which replace the bundle's limits".into()
    } else if changes_labels(spec, &options)? {
        "an --lsm-profile or an --lsm-mount-context that is not the bundle's".into()
    } else {
        options.cgroups_mode = Some(CgroupsMode::Ignore);
        return Ok(options);
    };
    Err(Error::Checkpoint(format!(
        "the {tier} tier refuses {refusal}"
    )))
}

fn changes_labels(spec: &Spec, options: &Options) -> Result<bool> {
    let process = spec.first_process()?;
    let is_own = |given: &str| match given.split_once(':') {
        Some(("apparmor", name)) => process.apparmor_profile().as_deref() == Some(name),
        Some(("selinux", label)) => process.selinux_label().as_deref() == Some(label),
        _ => false,
    };
    let mount_label = spec.linux_field(Linux::mount_label);
    Ok(!options.lsm_profile.as_deref().is_none_or(is_own)
        || (options.lsm_mount_context.as_ref()).is_some_and(|it| Some(it) != mount_label))
}

/// CRIU makes one to keep the clocks steady. An exec has to join it, or no later dump would succeed.
fn note_time_namespace(container: &Container) -> Result<()> {
    let mut spec = container.spec().clone();
    if spec.namespace(Kind::Time).is_some() || namespaces::supported().all(|it| it != Kind::Time) {
        return Ok(());
    }
    let mut entry = LinuxNamespace::default();
    entry.set_typ(Kind::Time);
    let linux = spec.linux_mut().get_or_insert_default();
    linux.namespaces_mut().get_or_insert_default().push(entry);
    container.folder().write(SPEC_FILE, &spec)
}
