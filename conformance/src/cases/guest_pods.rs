//! A pod in one guest: who may join it, how it is sized, and how it ends.

use super::guest_jail::vmm_of;
use super::guest_size::{fill, host_limit_mib, size_of};
use super::pods::{KIND, SANDBOX_ID, member, namespace_of, sandbox};
use crate::harness::{Bundle, Case, IDLE, Launch, PRINT_BOOT_ID, cgroups, read};

cases![
    only_the_pods_own_containers_join_it,
    guest_follows_its_members_and_takes_them_along,
];

const TIER: &str = "/annotations/io.runtier.tier";

fn only_the_pods_own_containers_join_it(case: &Case) {
    let pod = sandbox(case).start();
    let plain = sandbox(case).set(TIER, "plain").start();
    let refused = |bundle: Bundle, words: &str| {
        bundle.command(&["create"]).finish().fails_naming(&[words]);
    };
    let forged = member(case, &plain, "true").set(SANDBOX_ID, pod.id.as_str());
    refused(forged, "not in the network namespace");
    refused(member(case, &plain, "true"), "in a plain pod");
    refused(
        member(case, &pod, "true").set(SANDBOX_ID, "gone"),
        "drop_infra_ctr",
    );
    let hosts_pids = member(case, &pod, "true").joining("pid", "/proc/1/ns/pid");
    refused(hosts_pids, "pid namespace");
    let strangers = member(case, &pod, "true").joining("ipc", &namespace_of(&plain, "ipc"));
    refused(strangers, "ipc namespace");
    refused(member(case, &pod, "true").bind("/", "/host", "ro"), "root");

    let boot_id = pod.exec(PRINT_BOOT_ID).succeeds();
    let lower = member(case, &pod, PRINT_BOOT_ID).set(TIER, "plain");
    assert_eq!(lower.run().succeeds(), boot_id);

    // Under CRI-O, containerd's keys are whatever the pod says.
    let under_cri_o = member(case, &pod, PRINT_BOOT_ID).set(KIND, "sandbox").set(
        "/annotations/io.kubernetes.cri-o.SandboxID",
        pod.id.as_str(),
    );
    (under_cri_o.command(&["run"]).finish()).fails_naming(&["disagree"]);
    let dodging = member(case, &pod, "true").set(TIER, "plain");
    refused(
        dodging.set("/annotations/io.kubernetes.cri-o.ContainerType", "sandbox"),
        "disagree",
    );
    let config = case.file("config.toml", "engine = 'cri-o'\n");
    let named = under_cri_o.command(&["--config", &config, "run"]).finish();
    assert_eq!(named.succeeds(), boot_id);
}

fn guest_follows_its_members_and_takes_them_along(case: &Case) {
    let pod = sandbox(case).start();
    let limited = |mib: u64| {
        member(case, &pod, IDLE)
            .set("/linux/resources/memory/limit", mib << 20)
            .set("/process/oomScoreAdj", 1000 - mib / 10)
    };
    assert!(host_limit_mib(&pod) < 200);
    let (small, large) = (limited(50).start(), limited(500).start());
    let [_, memory] = size_of(&small);
    assert!((550..650).contains(&memory), "{memory}");
    assert!(host_limit_mib(&pod) > 650);
    assert_eq!(
        read(&format!("/proc/{}/oom_score_adj", vmm_of(&pod))),
        "950\n"
    );

    assert_eq!(small.exec(&fill(80)).code, 137);
    if cgroups::is_unified() {
        let kills = |pid| {
            let folder = cgroups::folder(&cgroups::path_of(pid, "memory"), "memory");
            let folder = folder.trim_end_matches("/runtier-shelter");
            read(&format!("{folder}/memory.events")).contains("oom_kill 1\n")
        };
        crate::harness::wait_until("the member's cgroup counts it", || kills(small.pid));
        assert!(!kills(large.pid) && !kills(pod.pid));
    }
    drop(large);
    assert!(host_limit_mib(&pod) < 300, "{}", host_limit_mib(&pod));

    case.busybox(&["kill", "-KILL", &vmm_of(&pod).to_string()]);
    assert_eq!([pod.exit_code(), small.exit_code()], [137, 137]);
    small.assert_status("stopped");
}
