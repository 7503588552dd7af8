//! The cases that do not apply to a subject.

use crate::harness::Subject::{self, Gvisor, Hardened, Plain, Runc, Vm};

pub struct Difference {
    /// The start of the names of the cases: a topic, or one case.
    pub cases: &'static str,
    pub not_for: &'static [Subject],
    pub reason: &'static str,
}

pub const DIFFERENCES: &[Difference] = &[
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
        reason: "it saves a guest",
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
        reason: "it saves a guest",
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
        reason: "it saves a guest",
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
        cases: "criu::",
        not_for: &[Runc, Gvisor, Vm],
        reason: "a guest is saved without CRIU, and runc's own suite is the reference",
    },
    Difference {
        cases: "criu::hardened_",
        not_for: &[Plain],
        reason: "plain restores whatever an image holds, as runc does",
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
        cases: "guest_checkpoints::counter_",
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
        cases: "policy_clients::real_clients",
        not_for: &[Vm],
        reason: "they take minutes under emulation, so `slow_policy_clients` has them",
    },
    Difference {
        cases: "slow_policy_clients::",
        not_for: &[Hardened, Gvisor],
        reason: "`policy_clients` has them",
    },
    Difference {
        cases: "policy_processes::host_kernel_",
        not_for: &[Gvisor, Vm],
        reason: "a guest's own kernel reports its programs, and they wait for room",
    },
    Difference {
        cases: "policy_processes::guest_",
        not_for: &[Hardened],
        reason: "`criu::` has the checkpoints of a container",
    },
    Difference {
        cases: "policy_processes::snapshot_",
        not_for: &[Hardened, Gvisor],
        reason: "only the vm tier has snapshots",
    },
    Difference {
        cases: "policy_cut_off::host_kernel_",
        not_for: &[Gvisor, Vm],
        reason: "a guest's capabilities and neighbours do not reach its tap",
    },
    Difference {
        cases: "policy_cut_off::guest_",
        not_for: &[Hardened],
        reason: "`criu::` has the checkpoints of a container",
    },
    Difference {
        cases: "policy_escapes::host_kernel_",
        not_for: &[Gvisor, Vm],
        reason: "a guest has no sockets on the host, and `kernel_that_writes_raw_frames` has its packets",
    },
    Difference {
        cases: "policy_choice::",
        not_for: &[Gvisor, Vm],
        reason: "the choice is made before there is a guest",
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
    Difference {
        cases: "suspension::",
        not_for: &[Runc, Plain, Hardened, Gvisor],
        reason: "only the vm tier has it",
    },
    Difference {
        cases: "snapshot_",
        not_for: &[Runc, Plain, Hardened, Gvisor],
        reason: "only the vm tier has snapshots",
    },
    Difference {
        cases: "slow_crashes_snapshots::",
        not_for: &[Runc, Plain, Hardened, Gvisor],
        reason: "only the vm tier has snapshots",
    },
    Difference {
        cases: "policy_secrets::snapshot_",
        not_for: &[Runc, Plain, Hardened, Gvisor],
        reason: "only the vm tier has snapshots",
    },
    Difference {
        cases: "wasm_",
        not_for: &[Runc],
        reason: "runc runs no WebAssembly",
    },
    Difference {
        cases: "wasm_programs::guest_",
        not_for: &[Plain, Hardened],
        reason: "it saves a guest",
    },
    Difference {
        cases: "wasm_programs::rootless_",
        not_for: &[Hardened, Gvisor, Vm],
        reason: "the bundle is that of `spec --rootless`",
    },
    Difference {
        cases: "wasm_programs::cruns_",
        not_for: &[Hardened, Gvisor, Vm],
        reason: "the host finds the module alike in every tier",
    },
    Difference {
        cases: "wasm_faults::missing_",
        not_for: &[Hardened, Gvisor, Vm],
        reason: "the host finds the engine alike in every tier",
    },
    Difference {
        cases: "wasm_cache::cache_",
        not_for: &[Hardened, Gvisor, Vm],
        reason: "all tiers share the cache",
    },
];
