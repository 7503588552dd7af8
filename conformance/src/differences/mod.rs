//! Every difference between the subjects, with its reason.
//!
//! A case that does not apply to a subject is not listed for it, so it never counts as a pass.

use crate::harness::Subject::{Gvisor, Hardened, Plain, Runc, Vm};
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
        not_for: &[Runc, Hardened, Gvisor, Vm],
        reason: "all tiers share the gate, and runc 1.1 does not wait for the hook",
    },
    Difference {
        cases: "crashes::state_emptied",
        not_for: &[Runc, Hardened, Gvisor, Vm],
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
        not_for: &[Hardened, Gvisor, Vm],
        reason: "all tiers share the locks, and `slow_races` runs these in each",
    },
    Difference {
        cases: "slow_races::",
        not_for: &[Runc],
        reason: "they check runtier's own locks",
    },
    Difference {
        cases: "slow_races::pauses",
        not_for: &[Hardened, Gvisor, Vm],
        reason: "all tiers share the code that kills and thaws",
    },
    Difference {
        cases: "slow_races::execs",
        not_for: &[Hardened, Gvisor, Vm],
        reason: "the higher tiers refuse the host's pid namespace",
    },
    Difference {
        cases: "written_input::",
        not_for: &[Hardened, Gvisor, Vm],
        reason: "the input is read before a tier is chosen",
    },
    Difference {
        cases: "written_input::text_that_",
        not_for: &[Runc],
        reason: "runc changes or drops part of such a file, and says nothing",
    },
    Difference {
        cases: "input_limits::",
        not_for: &[Runc, Hardened, Gvisor, Vm],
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
        not_for: &[Runc, Plain, Gvisor, Vm],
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
        not_for: &[Runc, Hardened, Gvisor, Vm],
        reason: "these cases take KVM or the guest away, and are the same whatever the subject",
    },
    Difference {
        cases: "guest_",
        not_for: &[Runc, Plain, Hardened],
        reason: "these tiers have no guest",
    },
    Difference {
        cases: "slow_hostile_guest::",
        not_for: &[Runc, Plain, Hardened],
        reason: "these tiers have no guest",
    },
    Difference {
        cases: "guest_jail::",
        not_for: &[Gvisor],
        reason: "these look at the VMM",
    },
    Difference {
        cases: "guest_faults::",
        not_for: &[Gvisor],
        reason: "these break the VMM or the guest's Linux, and `gvisor::` breaks runsc",
    },
    Difference {
        cases: "guest_hostile::",
        not_for: &[Gvisor],
        reason: "these replace the agent in the initrd, and test code that both kinds of guest share",
    },
    Difference {
        cases: "slow_hostile_guest::",
        not_for: &[Gvisor],
        reason: "these replace the agent in the initrd, and test code that both kinds of guest share",
    },
    Difference {
        cases: "guest_size::",
        not_for: &[Gvisor],
        reason: "only a guest under KVM has a size",
    },
    Difference {
        cases: "guest_bounds::",
        not_for: &[Gvisor],
        reason: "only a guest under KVM has a size",
    },
    Difference {
        cases: "guest_templates::",
        not_for: &[Gvisor],
        reason: "only a guest under KVM has templates",
    },
    Difference {
        cases: "gvisor::",
        not_for: &[Runc, Plain, Hardened, Vm],
        reason: "these tiers have no runsc",
    },
    Difference {
        cases: "guest_files::vmm_memory",
        not_for: &[Gvisor],
        reason: "it looks at the VMM",
    },
    Difference {
        cases: "guest_checkpoints::tsc_",
        not_for: &[Gvisor],
        reason: "gVisor reads the host's clock",
    },
    Difference {
        cases: "guest_checkpoints::watchers_",
        not_for: &[Gvisor],
        reason: "gVisor's inotify reports only the sandbox's own changes",
    },
    Difference {
        cases: "shared_data::hosts_changes_reach_inotify",
        not_for: &[Gvisor],
        reason: "gVisor's inotify reports only the sandbox's own changes",
    },
    Difference {
        cases: "shared_data::locks_hold_between",
        not_for: &[Gvisor],
        reason: "gVisor keeps file locks to itself",
    },
    Difference {
        cases: "shared_data::sqlite_loses_no_commit_between",
        not_for: &[Gvisor],
        reason: "gVisor keeps file locks to itself",
    },
    Difference {
        cases: "shared_data::acls_",
        not_for: &[Gvisor],
        reason: "gVisor has no ACLs",
    },
    Difference {
        cases: "shared_data::writes_through_a_mapping",
        not_for: &[Gvisor],
        reason: "gVisor lacks copy_file_range and O_TMPFILE, and `gvisor::` maps a file",
    },
    Difference {
        cases: "file_features::user_attributes",
        not_for: &[Gvisor],
        reason: "gVisor has no extended attributes on the host's files",
    },
    Difference {
        cases: "file_features::files_may_outnumber",
        not_for: &[Gvisor],
        reason: "runsc itself needs more than 256 descriptors",
    },
    Difference {
        cases: "privileged::kernel_offers",
        not_for: &[Gvisor],
        reason: "gVisor has no bridges or nftables, and `gvisor::` tries user namespaces",
    },
    Difference {
        cases: "privileged::overlay_",
        not_for: &[Gvisor],
        reason: "an overlay's upper layer needs extended attributes",
    },
    Difference {
        cases: "privileged::guest_has_mitigations",
        not_for: &[Gvisor],
        reason: "gVisor's kernel is a process of the host's",
    },
    Difference {
        cases: "guest_network::guest_speaks",
        not_for: &[Gvisor],
        reason: "gVisor lets no workload write frames, so `policy_escapes::kernel_` does",
    },
    Difference {
        cases: "guest_network::advertisement",
        not_for: &[Gvisor],
        reason: "gVisor lets no workload write frames, so `policy_escapes::kernel_` does",
    },
    Difference {
        cases: "policy_escapes::kernel_",
        not_for: &[Hardened, Vm],
        reason: "only gVisor's kernel can be reached from the host",
    },
    Difference {
        cases: "network::container_has_the_namespaces",
        not_for: &[Gvisor],
        reason: "gVisor has no routing rules and few sysctls, and `gvisor::` checks the rest",
    },
    Difference {
        cases: "guest_pods::guest_follows",
        not_for: &[Gvisor],
        reason: "gVisor cannot kill one member for its memory, and `gvisor::` checks the pod's limit",
    },
    Difference {
        cases: "pods::pod_has_a_user_namespace",
        not_for: &[Gvisor],
        reason: "the tier refuses a user namespace in the spec",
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
        not_for: &[Gvisor, Vm],
        reason: "the choice is made before there is a guest",
    },
    Difference {
        cases: "policy_secrets::restored_guest_",
        not_for: &[Hardened],
        reason: "only a guest can be saved",
    },
    Difference {
        cases: "policy_escapes::privileged_guest_",
        not_for: &[Hardened, Gvisor],
        reason: "hardened refuses a privileged container, and gVisor lets no workload write frames",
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
        not_for: &[Runc, Plain, Gvisor, Vm],
        reason: "each runs its bundle under both plain and hardened by itself",
    },
    Difference {
        cases: "tier_refusals::",
        not_for: &[Runc, Plain],
        reason: "these give a bundle whatever it asks of the host",
    },
    Difference {
        cases: "toolchains::",
        not_for: &[Runc, Plain, Gvisor, Vm],
        reason: "they look for programs that the hardened tier's filter breaks",
    },
    Difference {
        cases: "defences::",
        not_for: &[Runc, Hardened, Gvisor, Vm],
        reason: "they attack the code that all tiers share, and an older runc is open to them",
    },
    Difference {
        cases: "linux_features::",
        not_for: &[Hardened, Gvisor, Vm],
        reason: "these reach into the host, which the higher tiers refuse or cannot do",
    },
    Difference {
        cases: "devices::",
        not_for: &[Hardened, Gvisor, Vm],
        reason: "the higher tiers refuse host devices",
    },
    Difference {
        cases: "rootless::",
        not_for: &[Hardened, Gvisor, Vm],
        reason: "a generated spec names no tier",
    },
    Difference {
        cases: "host_rootless::",
        not_for: &[Hardened, Gvisor, Vm],
        reason: "a generated spec names no tier",
    },
    Difference {
        cases: "host_apparmor::unknown_profile_for_exec",
        not_for: &[Hardened],
        reason: "there an exec has the container's profile, whatever it asks for",
    },
    Difference {
        cases: "host_apparmor::",
        not_for: &[Gvisor, Vm],
        reason: "the jail stands in for a profile",
    },
    Difference {
        cases: "host_systemd::device_rules",
        not_for: &[Hardened, Gvisor, Vm],
        reason: "the higher tiers refuse host devices",
    },
    Difference {
        cases: "host_systemd::v1_device_rules",
        not_for: &[Runc, Hardened, Gvisor, Vm],
        reason: "runc only warns, and the higher tiers refuse host devices",
    },
    Difference {
        cases: "host_systemd::v2_memory",
        not_for: &[Runc, Gvisor, Vm],
        reason: "runc lets a reload undo some keys, and a guest's limits are set inside it",
    },
    Difference {
        cases: "host_systemd::limits",
        not_for: &[Gvisor, Vm],
        reason: "a guest's limits are set inside it",
    },
    Difference {
        cases: "host_systemd::tenants",
        not_for: &[Runc, Plain],
        reason: "the plain tier passes every property on, as runc does",
    },
    Difference {
        cases: "beyond_runc::",
        not_for: &[Runc, Hardened, Gvisor, Vm],
        reason: "runc 1.1 lacks these features or has these faults, and they reach into the host",
    },
    Difference {
        cases: "service::",
        not_for: &[Gvisor, Vm],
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

pub fn has_own_kernel(subject: Subject) -> bool {
    matches!(subject, Gvisor | Vm)
}

/// Of the lines of /proc/PID/status about privileges.
pub fn status_has(subject: Subject, line: &str) -> bool {
    subject != Gvisor || !line.starts_with("CapAmb") && !line.starts_with("NoNewPrivs")
}

/// gVisor makes up a number for it at each look.
pub fn names_its_user_namespace(subject: Subject) -> bool {
    subject != Gvisor
}

/// Linux drops a signal for which process 1 has no handler. gVisor takes the default action.
pub fn spares_pid_1(subject: Subject) -> bool {
    subject != Gvisor
}

/// gVisor has no /sys/class/net and few sysctls, and lists routes in its own way.
pub fn describes_its_network_like_linux(subject: Subject) -> bool {
    subject != Gvisor
}

/// From gVisor, only 127.0.0.11:53 is reached.
pub fn reaches_all_of_the_namespaces_loopback(subject: Subject) -> bool {
    subject != Gvisor
}

/// gVisor passes on only "port unreachable", so what a policy denies there gets no answer.
pub fn datagrams_fail_when_denied(subject: Subject) -> bool {
    subject != Gvisor
}

/// Under gVisor the host holds the pod to the sum, and kills all of it.
pub fn limits_each_members_memory(subject: Subject) -> bool {
    subject != Gvisor
}

/// Deleted files that are open and the host's locks, in an image that is not compressed.
pub fn saves_everything(subject: Subject) -> bool {
    subject == Vm
}

/// A size, a scratch disk and templates.
pub fn has_vmm(subject: Subject) -> bool {
    subject == Vm
}

/// A guest cannot make a device node on a volume, where the host's users could open it.
pub fn pjdfstest_failures(subject: Subject, test: &str) -> bool {
    let makes_device = |word: &str| matches!(word, "block" | "char" | "device_files");
    subject == Vm && test.split("::").any(makes_device)
}

/// A guest's limits are set by its agent, which is paused with it.
pub fn takes_updates_while_paused(subject: Subject) -> bool {
    !has_own_kernel(subject)
}

/// The pid of a guest's container is its supervisor's, whose C library keeps signals 32 and 33.
pub fn pid_takes_signal(subject: Subject, signal: i32) -> bool {
    !has_own_kernel(subject) || !matches!(signal, 32 | 33)
}

/// Engines look up the pids from `ps` on the host, where a guest's processes do not exist.
pub fn workload_is_visible_on_host(subject: Subject) -> bool {
    !has_own_kernel(subject)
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
