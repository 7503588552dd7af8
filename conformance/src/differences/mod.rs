//! Every difference between the subjects, with its reason.
//!
//! A case that does not apply to a subject is not listed for it, so it never counts as a pass.

mod expectations;
mod table;

pub use expectations::*;

use crate::harness::Subject::{self, Vm};
use crate::harness::cgroups;
use crate::harness::isolation::Definition;
use table::{DIFFERENCES, Difference};

/// Cases that try to get out of a container, or past its limits. They are listed only in the test bed.
const ESCAPES: &[&str] = &[
    "defences::",
    "guest_hostile::",
    "slow_hostile_guest::",
    "slow_floods::",
    "policy_escapes::",
    "slow_policy_floods::",
    "wasm_cache::container_cannot_",
];

/// Cases whose workload needs cgroup v2, which a guest has on any host.
const NEED_CGROUP_V2: &[&str] =
    &["privileged::commands_work_after_the_container_divides_its_cgroup"];

pub fn applies(case: &str, subject: Subject) -> bool {
    // `suite --slow` runs the `slow_*` topics in place of the others.
    if case.starts_with("slow_") != std::env::var_os("RUNTIER_SLOW").is_some() {
        return false;
    }
    if NEED_CGROUP_V2.contains(&case) && subject != Vm && !cgroups::is_unified() {
        return false;
    }
    let is_escape = ESCAPES.iter().any(|start| case.starts_with(start));
    if is_escape && std::env::var_os("RUNTIER_TESTBED").is_none() {
        return false;
    }
    // These change the host itself, or have it load modules.
    let changes_host = ["slow_host::", "slow_work::dev_containers_firewall"];
    if changes_host.iter().any(|start| case.starts_with(start))
        && std::env::var_os("RUNTIER_THROWAWAY_HOST").is_none()
    {
        return false;
    }
    if !host_is_ready_for(case) || crate::arch::FOREIGN_CASES.contains(&case) {
        return false;
    }
    !DIFFERENCES
        .iter()
        .any(|each| case.starts_with(each.cases) && each.not_for.contains(&subject))
}

/// The `host_*` topics need what `suite --systemd` boots, and `v1_*` and `v2_*` in them that layout.
fn host_is_ready_for(case: &str) -> bool {
    match std::env::var("RUNTIER_SYSTEMD").as_deref() {
        _ if !case.starts_with("host_") => true,
        Ok("v2") => !case.contains("::v1_"),
        Ok(_) => !case.contains("::v2_"),
        Err(_) => false,
    }
}

/// Keeps the table from outliving a case that was renamed or removed.
pub fn assert_each_names_a_case(cases: &[Definition]) {
    for difference in DIFFERENCES {
        let Difference {
            cases: start,
            reason,
            ..
        } = difference;
        assert!(
            cases.iter().any(|case| case.name.starts_with(start)),
            "no case is named {start} ({reason})"
        );
    }
}
