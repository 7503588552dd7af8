//! Resizing a running guest as its containers and their limits change.

use crate::backend::guest::control::{Order, PATIENCE, Report};
use crate::backend::guest::rank_kernel;
use crate::backend::guest::reach::ask;
use crate::model::{Error, Result, Size, limits};
use crate::state::roster::{FILE, folder};
use crate::state::{Container, Roster};

pub fn refit(
    sandbox: &Container,
    change: impl FnOnce(&mut Roster),
    apply: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let folder = folder(sandbox)?;
    let _lock = folder.lock()?;
    let mut roster = Roster::read(sandbox)?;
    change(&mut roster);
    let size_after = |order| size_after(sandbox, order);
    let unsized_roster = || Error::file(folder.path().join(FILE), "it has no bounds");
    let mut wanted = (roster.bounds.ok_or_else(unsized_roster)?).size_for(&roster.workloads());
    let now = size_after(Order::Size)?;
    // A container without a limit may be using all that there is.
    if (roster.workloads().iter()).any(|one| limits::memory_mib(one).is_none()) {
        wanted = wanted.covering(now);
    }

    rank_kernel(sandbox, &roster)?;
    let set_host = |size| set_host(sandbox, &roster, size);
    let roomy = now.covering(wanted);
    folder.write_after(FILE, &roster, || {
        // The host goes first, so that a guest cannot keep a lower quota from taking hold.
        set_host(roomy)?;
        // Even with no change, this calls off a shrinking that had stalled.
        size_after(Order::Resize(roomy))?;
        apply()
    })?;
    if wanted.memory_mib < now.memory_mib {
        set_host(size_after(Order::Resize(wanted))?)?;
    }
    Ok(())
}

/// Before a copy of the guest is written to a tmpfs, where it stays charged to the sandbox.
pub fn make_room_for_a_copy(sandbox: &Container) -> Result<()> {
    let size = size_after(sandbox, Order::Size)?;
    let add = |roster: &mut Roster| {
        roster.copies_mib += size.ram_mib() + roster.disk_mib().unwrap_or(0);
    };
    refit(sandbox, add, || Ok(()))
}

/// Does `work` while the guest has at least this size, its cgroup has `spare_mib` more, and nothing else resizes it.
pub fn while_at_least(
    sandbox: &Container,
    size: Size,
    spare_mib: u64,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let lock = folder(sandbox)?.lock()?;
    let now = size_after(sandbox, Order::Size)?;
    let mut on_host = now.covering(size);
    on_host.memory_mib += spare_mib;
    set_host(sandbox, &Roster::read(sandbox)?, on_host)?;
    let grow = || size_after(sandbox, Order::Resize(now.covering(size)));
    let outcome = ((now.covering(size) != now).then(grow).transpose()).and_then(|_| work());
    drop(lock);
    outcome.and(refit(sandbox, |_| (), || Ok(())))
}

fn set_host(sandbox: &Container, roster: &Roster, mut size: Size) -> Result<()> {
    size.memory_mib += roster.copies_mib;
    let limits = limits::for_vm_host(&roster.limits_on_host(), size);
    Ok(sandbox.cgroup().set_limits(&limits)?)
}

fn size_after(sandbox: &Container, order: Order) -> Result<Size> {
    match ask(sandbox, order, PATIENCE)?.0 {
        Report::Size(size) => Ok(size),
        other => Err(other.out_of_turn().into()),
    }
}
