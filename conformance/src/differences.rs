//! Every difference between the subjects, with its reason.
//!
//! A case that does not apply to a subject is not listed for it, so it never counts as a pass.

use crate::harness::Subject::{Hardened, Plain, Runc, Vm};
use crate::harness::isolation::Definition;
use crate::harness::{Subject, cgroups, read};

struct Difference {
    /// The start of the names of the cases: a topic, or one case.
    cases: &'static str,
    not_for: &'static [Subject],
    reason: &'static str,
}

const DIFFERENCES: &[Difference] = &[
    Difference {
        cases: "tiers::",
        not_for: &[Runc],
        reason: "runc has no tiers",
    },
    Difference {
        cases: "crashes::a_few",
        not_for: &[Runc],
        reason: "the kills are aimed at runtier's own processes, the shim among them",
    },
    Difference {
        cases: "crashes::start_can",
        not_for: &[Runc, Hardened, Vm],
        reason: "all tiers share the gate, and runc 1.1 does not wait for the hook",
    },
    Difference {
        cases: "crashes::state_emptied",
        not_for: &[Runc, Hardened, Vm],
        reason: "the files are runtier's own, and no longer say which tier it was",
    },
    Difference {
        cases: "crashes::guest_",
        not_for: &[Runc, Plain, Hardened],
        reason: "only a guest can be saved",
    },
    Difference {
        cases: "slow_crashes::",
        not_for: &[Runc],
        reason: "the kills are aimed at runtier's own processes, the shim among them",
    },
    Difference {
        cases: "full_disk::",
        not_for: &[Runc],
        reason: "they check how runtier writes its own state",
    },
    Difference {
        cases: "full_disk::guest_",
        not_for: &[Plain, Hardened],
        reason: "only a guest can be saved",
    },
    Difference {
        cases: "hooks::failed_poststop",
        not_for: &[Runc],
        reason: "runc stops at the first, against the spec",
    },
    Difference {
        cases: "races::",
        not_for: &[Runc],
        reason: "they check runtier's own locks",
    },
    Difference {
        cases: "races::a_",
        not_for: &[Hardened, Vm],
        reason: "all tiers share the locks, and `slow_races` runs these in each",
    },
    Difference {
        cases: "slow_races::",
        not_for: &[Runc],
        reason: "they check runtier's own locks",
    },
    Difference {
        cases: "slow_races::pauses",
        not_for: &[Hardened, Vm],
        reason: "all tiers share the code that kills and thaws",
    },
    Difference {
        cases: "slow_races::execs",
        not_for: &[Hardened, Vm],
        reason: "the higher tiers refuse the host's pid namespace",
    },
    Difference {
        cases: "written_input::",
        not_for: &[Hardened, Vm],
        reason: "the input is read before a tier is chosen",
    },
    Difference {
        cases: "written_input::text_that_",
        not_for: &[Runc],
        reason: "runc changes or drops part of such a file, and says nothing",
    },
    Difference {
        cases: "input_limits::",
        not_for: &[Runc, Hardened, Vm],
        reason: "runc has no limits, and the input is read before a tier is chosen",
    },
    Difference {
        cases: "upgrades::",
        not_for: &[Runc],
        reason: "it replaces runtier's programs",
    },
    Difference {
        cases: "upgrades::guest_",
        not_for: &[Plain, Hardened],
        reason: "only a guest can be saved",
    },
    Difference {
        cases: "shared_data::",
        not_for: &[Hardened],
        reason: "its files are those of plain",
    },
    Difference {
        cases: "slow_file_suites::",
        not_for: &[Hardened],
        reason: "hardened refuses a privileged container",
    },
    Difference {
        cases: "slow_host::",
        not_for: &[Hardened],
        reason: "its files and its kernel are those of plain",
    },
    Difference {
        cases: "slow_work::dev_containers_firewall",
        not_for: &[Hardened],
        reason: "hardened gives no container CAP_NET_ADMIN",
    },
    Difference {
        cases: "pods::sandbox_that_cannot_be_read",
        not_for: &[Runc, Plain, Vm],
        reason: "the state is runtier's own, and is read before a tier is chosen",
    },
    Difference {
        cases: "pods::pod_has_a_user_namespace",
        not_for: &[Runc],
        reason: "runc 1.1 has no id-mapped mounts",
    },
    Difference {
        cases: "floor::",
        not_for: &[Runc, Plain],
        reason: "no floor can raise a container to the lowest tier",
    },
    Difference {
        cases: "check_run::",
        not_for: &[Runc],
        reason: "runc has no such command",
    },
    Difference {
        cases: "check::",
        not_for: &[Runc, Hardened, Vm],
        reason: "these cases take KVM or the guest away, and are the same whatever the subject",
    },
    Difference {
        cases: "guest_",
        not_for: &[Runc, Plain, Hardened],
        reason: "only the vm tier has a guest",
    },
    Difference {
        cases: "slow_hostile_guest::",
        not_for: &[Runc, Plain, Hardened],
        reason: "only the vm tier has a guest",
    },
    Difference {
        cases: "policy_",
        not_for: &[Runc, Plain],
        reason: "a policy raises the tier to hardened",
    },
    Difference {
        cases: "slow_policy_",
        not_for: &[Runc, Plain],
        reason: "a policy raises the tier to hardened",
    },
    Difference {
        cases: "policy_choice::",
        not_for: &[Vm],
        reason: "the choice is made before there is a guest",
    },
    Difference {
        cases: "policy_secrets::restored_guest_",
        not_for: &[Hardened],
        reason: "only a guest can be saved",
    },
    Difference {
        cases: "policy_escapes::privileged_guest_",
        not_for: &[Hardened],
        reason: "hardened refuses a privileged container",
    },
    Difference {
        cases: "privileged::",
        not_for: &[Hardened],
        reason: "hardened refuses a privileged container",
    },
    Difference {
        cases: "privileged::guest_",
        not_for: &[Runc, Plain],
        reason: "there the kernel, its mitigations and its devices are the host's",
    },
    Difference {
        cases: "engine_specs::user_namespaces_work_without_a_filter",
        not_for: &[Hardened],
        reason: "hardened adds a filter of its own",
    },
    Difference {
        cases: "hardened_",
        not_for: &[Runc, Plain, Vm],
        reason: "each runs its bundle under both plain and hardened by itself",
    },
    Difference {
        cases: "tier_refusals::",
        not_for: &[Runc, Plain],
        reason: "these give a bundle whatever it asks of the host",
    },
    Difference {
        cases: "toolchains::",
        not_for: &[Runc, Plain, Vm],
        reason: "they look for programs that the hardened tier's filter breaks",
    },
    Difference {
        cases: "defences::",
        not_for: &[Runc, Hardened, Vm],
        reason: "they attack the code that all tiers share, and an older runc is open to them",
    },
    Difference {
        cases: "linux_features::",
        not_for: &[Hardened, Vm],
        reason: "these reach into the host, which the higher tiers refuse or cannot do",
    },
    Difference {
        cases: "devices::",
        not_for: &[Hardened, Vm],
        reason: "the higher tiers refuse host devices",
    },
    Difference {
        cases: "rootless::",
        not_for: &[Hardened, Vm],
        reason: "a generated spec names no tier",
    },
    Difference {
        cases: "host_rootless::",
        not_for: &[Hardened, Vm],
        reason: "a generated spec names no tier",
    },
    Difference {
        cases: "host_apparmor::unknown_profile_for_exec",
        not_for: &[Hardened],
        reason: "there an exec has the container's profile, whatever it asks for",
    },
    Difference {
        cases: "host_apparmor::",
        not_for: &[Vm],
        reason: "the jail stands in for a profile",
    },
    Difference {
        cases: "host_systemd::device_rules",
        not_for: &[Hardened, Vm],
        reason: "the higher tiers refuse host devices",
    },
    Difference {
        cases: "host_systemd::v1_device_rules",
        not_for: &[Runc, Hardened, Vm],
        reason: "runc only warns, and the higher tiers refuse host devices",
    },
    Difference {
        cases: "host_systemd::v2_memory",
        not_for: &[Runc, Vm],
        reason: "runc lets a reload undo some keys, and a guest's limits are set inside it",
    },
    Difference {
        cases: "host_systemd::limits",
        not_for: &[Vm],
        reason: "a guest's limits are set inside it",
    },
    Difference {
        cases: "host_systemd::tenants",
        not_for: &[Runc, Plain],
        reason: "the plain tier passes every property on, as runc does",
    },
    Difference {
        cases: "beyond_runc::",
        not_for: &[Runc, Hardened, Vm],
        reason: "runc 1.1 lacks these features or has these faults, and they reach into the host",
    },
    Difference {
        cases: "service::",
        not_for: &[Vm],
        reason: "neither descriptors nor Unix sockets can cross into a guest",
    },
    Difference {
        cases: "confinement::start_returns_only_after_the_program_is_executed",
        not_for: &[Runc],
        reason: "runc 1.1 returns from start before the startContainer hooks have run",
    },
    Difference {
        cases: "confinement::process_file_that_says_little_is_confined_like_pid_1",
        not_for: &[Runc],
        reason: "runc 1.1 gives such a process the caller's rlimits",
    },
    Difference {
        cases: "service::readiness_reaches_the_hosts_notify_socket",
        not_for: &[Runc],
        reason: "runc sees READY=1 only at the very start of a message",
    },
];

/// Cases that try to get out of a container, or past its limits. They are listed only in the test bed.
const ESCAPES: &[&str] = &[
    "defences::",
    "guest_hostile::",
    "slow_hostile_guest::",
    "slow_floods::",
    "policy_escapes::",
    "slow_policy_floods::",
];

/// Cases whose workload needs cgroup v2, which a guest has on any host.
const NEED_CGROUP_V2: &[&str] =
    &["privileged::commands_work_after_the_container_divides_its_cgroup"];

pub fn applies(case: &str, subject: Subject) -> bool {
    // `suite --slow` runs the `slow_*` topics in place of the others.
    if case.starts_with("slow_") != std::env::var_os("RUNTIER_SLOW").is_some() {
        return false;
    }
    if NEED_CGROUP_V2.contains(&case) && !has_own_kernel(subject) && !cgroups::is_unified() {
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
    if !host_is_ready_for(case) {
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

/// In the vm tier the workload runs on the guest's kernel.
pub fn has_own_kernel(subject: Subject) -> bool {
    subject == Vm
}

/// A guest cannot make a device node on a volume, where the host's users could open it.
pub fn pjdfstest_failures(subject: Subject, test: &str) -> bool {
    let makes_device = |word: &str| matches!(word, "block" | "char" | "device_files");
    subject == Vm && test.split("::").any(makes_device)
}

/// A guest's limits are set by its agent, which is paused with it.
pub fn takes_updates_while_paused(subject: Subject) -> bool {
    subject != Vm
}

/// The pid of a guest's container is its supervisor's, whose C library keeps signals 32 and 33.
pub fn pid_takes_signal(subject: Subject, signal: i32) -> bool {
    subject != Vm || !matches!(signal, 32 | 33)
}

/// Engines look up the pids from `ps` on the host, where a guest's processes do not exist.
pub fn workload_is_visible_on_host(subject: Subject) -> bool {
    subject != Vm
}

/// runtier's `events` reports the counters of `memory.events`, and programs may depend on them.
pub fn statistics_have_memory_events(subject: Subject) -> bool {
    subject != Runc
}

/// A guest's OOM kill is repeated in the host's cgroup, which only cgroup v2 allows.
pub fn host_counts_oom_kills(subject: Subject) -> bool {
    subject != Vm || crate::harness::cgroups::is_unified()
}

/// Checks that the `boot_id` which a workload saw belongs to the kernel that its subject promises.
#[track_caller]
pub fn assert_expected_kernel(subject: Subject, boot_id: &str) {
    let host = read("/proc/sys/kernel/random/boot_id");
    let (host, seen) = (host.trim(), boot_id.trim());
    assert_eq!(seen.len(), host.len(), "not a boot_id: {seen:?}");
    if has_own_kernel(subject) {
        assert_ne!(seen, host, "the workload ran on the host's kernel");
    } else {
        assert_eq!(seen, host, "the workload ran on another kernel");
    }
}
