//! `exec` and `update` on a hardened container.
//!
//! Both are held to the stored spec and never read the configuration, which may have changed.

use oci_spec::runtime::{LinuxResources, Process, Spec};
use runtier_container::spec::SpecExt;

use super::tighten::{capability_list, lifts_pids_file, retain_capabilities, rlimit};
use crate::model::{Error, Finding, Result, Rule, Tier};

/// Takes from `process` whatever the first process lacks. What is left unset is inherited from it.
pub fn confine_exec(process: &mut Process, first: &Process) -> Result<()> {
    let dropped = retain_capabilities(process, |set, one| {
        let held = (first.capabilities().as_ref()).and_then(|sets| set(sets).as_ref());
        held.is_some_and(|held| held.contains(one))
    });
    if let Some(names) = capability_list(&dropped) {
        log::warn!("not granting {names} beyond what the container's first process has");
    }
    let mut limits = first.rlimits().clone().unwrap_or_default();
    for given in process.rlimits().iter().flatten() {
        // With nothing to compare it to, it may be a gain, or a restriction that must not be dropped.
        let limit = limits.iter_mut().find(|limit| limit.typ() == given.typ());
        let limit = limit.ok_or_else(|| {
            let reason = format!("rlimits: the first process has no {}", given.typ());
            runtier_container::Error::Refused(reason)
        })?;
        *limit = rlimit(limit.typ(), given.soft(), given.hard().min(limit.hard()));
    }
    let no_new_privileges = process.no_new_privileges().max(first.no_new_privileges());
    let oom_floor = first.oom_score_adj().unwrap_or(0);
    let oom_score = process.oom_score_adj().filter(|score| *score >= oom_floor);
    process
        .set_no_new_privileges(no_new_privileges)
        .set_rlimits(Some(limits))
        .set_oom_score_adj(oom_score)
        .set_apparmor_profile(None)
        .set_selinux_label(None)
        .set_scheduler(None)
        .set_io_priority(None);
    Ok(())
}

/// The change to apply in place of `change`. A pids limit can move, but not go.
pub fn confine_update(tier: Tier, spec: &Spec, change: &LinuxResources) -> Result<LinuxResources> {
    let limit = |resources: &LinuxResources| resources.pids().map(|pids| pids.limit());
    let mut change = change.clone();
    if spec.resources().and_then(limit) <= Some(0) {
        return Ok(change);
    }
    if limit(&change).is_some_and(|limit| limit < 0) || lifts_pids_file(&change) {
        let refusal = Finding::new(Rule::PidsLimit, "pids.limit", "lifts the limit");
        return Err(Error::refused(tier, vec![refusal]));
    }
    // Engines send zero for a limit that they do not mean to change.
    if limit(&change) == Some(0) {
        change.set_pids(None);
    }
    Ok(change)
}
