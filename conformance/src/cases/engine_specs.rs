//! Configurations as Docker, Podman and containerd's CRI wrote them, pointed at a busybox root.

use rustix::process::{Resource, getrlimit};

use super::pods;
use crate::differences::describes_its_network_like_linux;
use crate::harness::{Bundle, Case, Value, json, lines, parse};

cases![
    docker_28_runs_and_forbids_user_namespaces,
    docker_20_runs_and_forbids_user_namespaces,
    user_namespaces_work_without_a_filter,
    podman_5_runs,
    cri_sandbox_runs,
    cri_container_runs,
];

pub(super) const DOCKER_28: &str = include_str!("../../fixtures/docker-28.json");

fn items(list: Option<&mut Value>) -> impl Iterator<Item = &mut Value> {
    list.and_then(Value::as_array_mut).into_iter().flatten()
}

/// Replaces what existed only on the machine of the recording, and keeps everything else.
pub(super) fn recorded<'a>(case: &'a Case, recording: &str, script: &str) -> Bundle<'a> {
    let mut spec = parse(recording);
    for mount in items(spec.get_mut("mounts")).filter(|mount| mount["type"] == "bind") {
        let destination = mount["destination"].as_str().unwrap();
        let name = format!("engine{destination}");
        mount["source"] = json!(match destination {
            "/dev/shm" | "/v" => case.folder(&name),
            _ => case.file(&name, "from the engine\n"),
        });
    }
    for namespace in items(spec.pointer_mut("/linux/namespaces")) {
        namespace.as_object_mut().unwrap().remove("path");
    }
    // Raising a hard limit takes a capability that the machine may not have.
    for limit in items(spec.pointer_mut("/process/rlimits")) {
        let resource = match limit["type"].as_str() {
            Some("RLIMIT_NOFILE") => Resource::Nofile,
            _ => Resource::Nproc,
        };
        let allowed = getrlimit(resource).maximum.unwrap_or(u64::MAX);
        for bound in ["soft", "hard"] {
            limit[bound] = json!(limit[bound].as_u64().unwrap().min(allowed));
        }
    }
    case.shell("")
        .based_on(spec)
        .without("/hooks")
        .script(script)
}

fn assert_docker_confinement(case: &Case, recording: &str) {
    let script = "probe fork clone-newuser; cat /etc/hosts
        cat /proc/sys/net/ipv4/ip_unprivileged_port_start; grep ^Seccomp: /proc/self/status; exit 7";
    let output = recorded(case, recording, script).run().exits(7);
    let refused = format!("clone-newuser: errno {}", libc::EPERM);
    let mut expected = vec!["fork: ok", &refused, "from the engine", "0", "Seccomp: 2"];
    expected.retain(|line| *line != "0" || describes_its_network_like_linux(case.subject));
    assert_eq!(lines(&output), expected);
}

fn docker_28_runs_and_forbids_user_namespaces(case: &Case) {
    assert_docker_confinement(case, DOCKER_28);
}

fn docker_20_runs_and_forbids_user_namespaces(case: &Case) {
    assert_docker_confinement(case, include_str!("../../fixtures/docker-20.json"));
}

/// Shows that the refusal above comes from Docker's filter and not from the kernel.
fn user_namespaces_work_without_a_filter(case: &Case) {
    let bundle = recorded(case, DOCKER_28, "probe clone-newuser").without("/linux/seccomp");
    assert_eq!(bundle.run().succeeds(), "clone-newuser: ok\n");
}

fn workload<'a>(case: &'a Case, recording: &str) -> Bundle<'a> {
    // A sandbox's configuration has no environment.
    recorded(case, recording, "probe fork; cat /etc/resolv.conf")
        .set("/process/env", json!(["PATH=/bin"]))
        // Without its pod's cgroup around it, it would starve beside the other cases.
        .set("/linux/resources/cpu/shares", 1024)
}

fn assert_runs(case: &Case, recording: &str) {
    let bundle = workload(case, recording);
    assert_eq!(bundle.run().succeeds(), "fork: ok\nfrom the engine\n");
}

fn podman_5_runs(case: &Case) {
    assert_runs(case, include_str!("../../fixtures/podman-5.json"));
}

fn cri_sandbox_runs(case: &Case) {
    assert_runs(case, include_str!("../../fixtures/cri-sandbox.json"));
}

fn cri_container_runs(case: &Case) {
    let pod = pods::sandbox(case).start();
    let bundle = workload(case, include_str!("../../fixtures/cri-container.json"))
        .set(pods::SANDBOX_ID, pod.id.as_str())
        .joining("network", &pods::namespace_of(&pod, "net"));
    assert_eq!(bundle.run().succeeds(), "fork: ok\nfrom the engine\n");
}
