//! Starting new containers from a snapshot.
//!
//! A single container's guest starts from it. A pod's cannot, since an engine brings the members'
//! roots one by one, and runs init containers first. So that pod gets an ordinary guest, the saved
//! members wait as they come, and with the last the snapshot takes the guest's place.

use runtier_changes::{Index, Restoration};
use runtier_container::Context;

use super::pod::Pod;
use super::root::{Root, root_in_use};
use super::{fit, rollback};
use crate::backend::Creation;
use crate::backend::vm::restore::Saved;
use crate::egress::Enforcement;
use crate::model::{Bounds, Layout, Result};
use crate::state::snapshots::{ForkMark, Part, Shape, Snapshot};
use crate::state::{Container, Roster, index};

/// Checks the container against the saved one, and lowers `bounds` to what its guest can grow to.
pub fn check(
    snapshot: &Snapshot,
    container: &Container,
    layout: &Layout,
    bounds: &mut Bounds,
) -> Result<()> {
    let manifest = &snapshot.manifest;
    fit::check(snapshot, 0, container, layout, &Root::of(container)?)?;
    (bounds.check_saved(manifest.size, manifest.bounds)).map_err(|it| snapshot.error(it))?;
    bounds.narrow_to(manifest.bounds);
    Ok(())
}

/// For a single container. Its root gets the saved changes, which stay only if they are committed.
pub fn open(snapshot: &Snapshot, container: &Container) -> Result<(Saved, Option<Restoration>)> {
    let has_disk = snapshot.manifest.bounds.disk_mib.is_some();
    let saved = Saved {
        image: runtier_vmm::Image {
            state: snapshot.part(Part::State)?.into(),
            memory: snapshot.part(Part::Memory)?.into(),
        },
        disk: has_disk.then(|| snapshot.part(Part::Disk)).transpose()?,
        size: snapshot.manifest.size,
        unsent: Default::default(),
    };
    let root = Root::of(container)?;
    if root.is_read_only {
        return Ok((saved, None));
    }
    check_unshared(snapshot, 0, &root)?;
    let (list, data) = (
        snapshot.part(Part::Files(0))?,
        snapshot.part(Part::Data(0))?,
    );
    let applied = Index::read(&list)
        .and_then(|index| Restoration::apply(&root.tree, &index, &data, true, None));
    Ok((
        saved,
        Some(
            applied
                .action("restore the root")
                .map_err(|it| snapshot.error(it))?,
        ),
    ))
}

/// An engine gives each container an overlay of its own, but two bundles may name one folder.
fn check_unshared(snapshot: &Snapshot, place: usize, root: &Root) -> Result<()> {
    if root.is_read_only
        || root.tree.layers.is_some() && root.inode != snapshot.manifest.containers[place].root
    {
        return Ok(());
    }
    let user = index::all()?
        .into_iter()
        .find(|it| root_in_use(it) == Some(root.inode));
    user.map_or(Ok(()), |it| {
        Err(snapshot.error(format_args!(
            "a fork needs a root of its own, and container {} is using this one",
            it.id()
        )))
    })
}

/// So that a restart keeps the container's own files.
pub fn mark(
    snapshot: &Snapshot,
    container: &Container,
    policy: Option<&Enforcement>,
) -> Result<()> {
    let policy = policy.map(|it| it.in_force().policy);
    ForkMark::new(container.id(), &snapshot.name, policy).write(container.spec())
}

pub fn check_member(creation: Creation<'_>, layout: &Layout) -> Result<()> {
    let (Some(snapshot), container) = (&creation.admitted.fork, creation.container) else {
        return Ok(());
    };
    let place = snapshot
        .manifest
        .member_like(container.id(), &Shape::of(container.spec()), &[]);
    let (place, root) = (place.expect("it has been admitted"), Root::of(container)?);
    fit::check(snapshot, place, container, layout, &root)?;
    check_unshared(snapshot, place, &root)
}

pub fn complete_pod(creation: Creation<'_>, sandbox: &Container) -> Result<()> {
    let Some(snapshot) = &creation.admitted.fork else {
        return Ok(());
    };
    let mut sandbox = sandbox.clone();
    let _lock = sandbox.lock()?;
    let pod = Pod::of(&sandbox)?;
    if pod.members.iter().filter(|it| it.is_waiting).count()
        < snapshot.manifest.containers.len() - 1
    {
        return Ok(());
    }
    if let Some(other) = pod.members[1..].iter().find(|it| !it.is_waiting) {
        let id = other.container.id();
        return Err(snapshot.error(format_args!(
            "container {id} is running in this pod, and is not from the snapshot"
        )));
    }
    rollback::replace(
        &sandbox,
        snapshot,
        &pod,
        &rollback::places(snapshot, &pod)?,
        creation.config,
    )?;
    Roster::change(&sandbox, |roster| roster.is_forked = true)?;
    (pod.members[1..].iter()).try_for_each(|it| mark(snapshot, &it.container, None))
}
