//! Resizing a running guest as its containers and their limits change.

use super::control::Order;
use super::reach;
use crate::model::{Result, Size, limits};
use crate::state::roster::{FILE, folder};
use crate::state::{Container, Roster};

/// Makes the guest, and the host's cgroup around it, fit the roster after `change`. `apply` changes
/// the limits inside, at the moment when there is room for both the old and the new.
pub fn refit(
    sandbox: &Container,
    change: impl FnOnce(&mut Roster),
    apply: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let folder = folder(sandbox)?;
    let _lock = folder.lock()?;
    let mut roster = Roster::read(sandbox)?;
    change(&mut roster);
    let size_after = |order| reach::size_after(sandbox, order);
    let (now, mut wanted) = (size_after(Order::Size)?, roster.size());
    // A container without a limit may be using all that there is.
    if (roster.workloads().iter()).any(|one| limits::memory_mib(one).is_none()) {
        wanted = wanted.covering(now);
    }

    rank_vmm(sandbox, &roster)?;
    let own = &roster.limits_on_host();
    let set_host = |mut size: Size| {
        size.memory_mib += roster.copies_mib;
        sandbox.cgroup().set_limits(&limits::for_host(own, size))
    };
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

/// The VMM holds the members' memory. With a pause container's score, the host would kill other
/// pods before it.
fn rank_vmm(sandbox: &Container, roster: &Roster) -> Result<()> {
    let (Some(score), Some(supervisor)) = (roster.oom_score(), sandbox.process_id()) else {
        return Ok(());
    };
    let pids = sandbox.pids()?.into_iter();
    for pid in pids.filter(|pid| *pid != supervisor.pid) {
        // It may be an exec's proxy process that has just ended, or we may not lower scores.
        let _ = std::fs::write(format!("/proc/{pid}/oom_score_adj"), score.to_string());
    }
    Ok(())
}
