//! Has the supervisor put a snapshot in its guest's place.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};

use runtier_changes::{Restoration, without_devices};
use runtier_container::Context;
use runtier_container::spec::SpecExt;
use runtier_protocol::ProcessKey;

use super::fit;
use super::pod::{Member, Pod};
use super::root::Root;
use crate::backend::guest::control::{Client, Order, Replacement, Successor, json};
use crate::backend::vm::{disk, resize};
use crate::egress;
use crate::model::{Config, Result, limits};
use crate::state::Container;
use crate::state::snapshots::{Part, Shape, Snapshot, Store, tenant_for};

/// What a guest that has just been restored writes to before it answers.
const SECOND_VMM_MIB: u64 = 64;
/// How much larger a root's list of files is in memory, with its journal.
const LIST_GROWTH: u64 = 32;
/// In each container's folder. Whoever is changing its root holds the lock.
const UNDO_LOG: &str = "rollback.log";

/// The caller holds the sandbox's lock. After a failure the sandbox is as it was.
pub fn rollback(sandbox: &Container, name: &str, config: &Config) -> Result<()> {
    let snapshot = Store::of(config).open(&tenant_for(sandbox.spec(), config)?, name)?;
    let pod = Pod::of(sandbox)?;
    let places = places(&snapshot, &pod)?;
    let missing = (0..snapshot.manifest.containers.len()).find(|it| !places.contains(it));
    if let Some(saved) = missing.map(|place| &snapshot.manifest.containers[place]) {
        let who = saved.shape.name.as_ref().unwrap_or(&saved.id);
        return Err(snapshot.error(format_args!(
            "its container {who} is not running in this sandbox"
        )));
    }
    replace(sandbox, &snapshot, &pod, &places, config)
}

/// For a container that has ended. Its supervisor may have been killed with the root half restored.
pub fn recover(container: &Container) -> Result<()> {
    let path = container.dir().join(UNDO_LOG);
    let Ok(log) = File::options().read(true).write(true).open(path) else {
        return Ok(());
    };
    let root = container.spec().rootfs()?;
    let undo = || match log.lock().and_then(|()| log.metadata())?.len() {
        0 => Ok(()),
        _ => Restoration::recover(without_devices(root)?, log),
    };
    Ok(undo().with_action(|| format!("undo an unfinished rollback of {}", root.display()))?)
}

fn new_log(container: &Container) -> Result<File> {
    let path = container.dir().join(UNDO_LOG);
    let log = (File::options().write(true).create(true).truncate(false)).open(&path);
    let log = log.and_then(|log| log.lock().map(|()| log));
    Ok(log.with_action(|| format!("create {}", path.display()))?)
}

/// Where in the snapshot each of the pod's containers is.
pub(super) fn places(snapshot: &Snapshot, pod: &Pod) -> Result<Vec<usize>> {
    let mut places = vec![0];
    for Member { container, .. } in &pod.members[1..] {
        let shape = Shape::of(container.spec());
        let Some(place) = snapshot
            .manifest
            .member_like(container.id(), &shape, &places)
        else {
            let who = shape.name.as_deref().unwrap_or(container.id());
            return Err(snapshot.error(format_args!(
                "it has no container like {who}, which is running in this sandbox"
            )));
        };
        places.push(place);
    }
    Ok(places)
}

pub(super) fn replace(
    sandbox: &Container,
    snapshot: &Snapshot,
    pod: &Pod,
    places: &[usize],
    config: &Config,
) -> Result<()> {
    let manifest = &snapshot.manifest;
    let bounds = pod.roster.bounds.expect("a guest under KVM has them");
    (bounds.check_saved(manifest.size, manifest.bounds)).map_err(|it| snapshot.error(it))?;
    if pod.census.size.within(manifest.bounds.most) != pod.census.size {
        return Err(snapshot.error("its guest cannot grow as large as this sandbox is"));
    }
    let authority = manifest
        .policy
        .as_ref()
        .and_then(|it| it.authority.as_ref());
    let own = egress::saved_policy(sandbox)?.and_then(|it| it.authority);
    if authority.is_some_and(|it| Some(it) != own.as_ref()) {
        return Err(snapshot.error("its processes trust another certificate authority than this sandbox's policy has: start a new sandbox from it"));
    }

    let mut files: Vec<OwnedFd> = vec![
        snapshot.part(Part::State)?.into(),
        snapshot.part(Part::Memory)?.into(),
    ];
    if bounds.disk_mib.is_some() {
        files.push(disk::copy_of(&config.vm, &snapshot.part(Part::Disk)?)?.into());
    }
    let (mut successors, mut spare_mib) = (Vec::new(), SECOND_VMM_MIB);
    for (
        Member {
            container, layout, ..
        },
        &place,
    ) in pod.members.iter().zip(places)
    {
        let (saved, root) = (&manifest.containers[place], Root::of(container)?);
        fit::check(snapshot, place, container, layout, &root)?;
        let resources = container.spec().resources().cloned().unwrap_or_default();
        successors.push(Successor {
            id: container.id().into(),
            key: ProcessKey(saved.key),
            entries: saved.entries.clone(),
            limits: json(&limits::for_guest(container.tier(), &resources)?)?,
            has_changes: !root.is_read_only,
            has_layers: root.tree.layers.is_some(),
        });
        if !root.is_read_only {
            let [list, data] = [Part::Files, Part::Data].map(|part| snapshot.part(part(place)));
            let list = list?;
            spare_mib += list
                .metadata()
                .map_or(0, |it| (it.len() * LIST_GROWTH) >> 20);
            files.extend([
                root.tree.root,
                list.into(),
                data?.into(),
                new_log(container)?.into(),
            ]);
            files.extend(
                root.tree
                    .layers
                    .into_iter()
                    .flat_map(|it| [it.upper, it.image]),
            );
        }
    }
    let order = Order::Replace(json(&Replacement {
        size: manifest.size,
        counters: manifest.counters,
        successors,
    })?);
    resize::while_at_least(sandbox, manifest.size, spare_mib, || {
        let client = Client::connect(sandbox.dir(), None)?;
        client.give(&order)?;
        // If the supervisor has given up, its reason is the better one.
        let sent = client.send_descriptors(files.iter().map(AsFd::as_fd));
        (client.report().and(sent)).map_err(|error| snapshot.error(error))
    })
}
