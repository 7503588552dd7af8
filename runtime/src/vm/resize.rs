//! Changing a guest's size together with the limits of the host's cgroup around it.

use oci_spec::runtime::LinuxResources;

use super::ask;
use super::control::{Order, PATIENCE, Report};
use super::plan::limits;
use super::plan::size::{Bounds, Size};
use crate::store::BOUNDS_FILE;
use crate::{Container, Error, Result};

/// A guest that was started before guests could grow has none.
pub fn bounds(sandbox: &Container) -> Result<Option<Bounds>> {
    match sandbox.folder().read(BOUNDS_FILE) {
        Err(Error::NotFound) => Ok(None),
        other => other.map(Some),
    }
}

pub fn size(sandbox: &Container) -> Result<Size> {
    reported_size(sandbox, &Order::Size)
}

/// Takes the guest from size `now` to `wanted`, and its cgroup to the sandbox's own `resources`.
/// `apply` changes the limits inside, at the moment when there is room for the old and the new.
pub fn resize<T>(
    sandbox: &Container,
    resources: &LinuxResources,
    [now, wanted]: [Size; 2],
    apply: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let set_host = |size| (sandbox.cgroup()).set_limits(&limits::for_host(resources, size));
    let roomy = now.covering(wanted);
    // The host goes first, so that a guest cannot keep a lower quota from taking hold.
    set_host(roomy)?;
    if roomy != now {
        reported_size(sandbox, &Order::Resize(roomy))?;
    }
    let applied = apply()?;
    if wanted.memory_mib < now.memory_mib {
        set_host(reported_size(sandbox, &Order::Resize(wanted))?)?;
    }
    Ok(applied)
}

fn reported_size(sandbox: &Container, order: &Order) -> Result<Size> {
    match ask(sandbox, order, PATIENCE)?.0 {
        Report::Size(size) => Ok(size),
        other => Err(other.out_of_turn().into()),
    }
}
