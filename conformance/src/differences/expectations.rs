//! What a case that does apply may expect of its subject.

use crate::harness::Subject::{self, Gvisor, Runc, Vm};
use crate::harness::read;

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
