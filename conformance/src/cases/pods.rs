//! Pods, as containerd's CRI makes them through the command line.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::differences::{assert_expected_kernel, has_vmm, limits_each_members_memory};
use crate::harness::{
    Bundle, Case, Container, IDLE, Launch, PRINT_BOOT_ID, Value, json, lines, read,
};

cases![
    members_share_a_kernel_localhost_ipc_and_volumes,
    each_member_has_its_own_life_and_limits,
    pid_namespace_is_shared_when_asked,
    sandbox_that_cannot_be_read_is_not_taken_for_none,
    pod_has_a_user_namespace_and_id_mapped_volumes,
];

const MIB: u64 = 1 << 20;
pub const KIND: &str = "/annotations/io.kubernetes.cri.container-type";
pub const SANDBOX_ID: &str = "/annotations/io.kubernetes.cri.sandbox-id";

pub fn sandbox(case: &Case) -> Bundle<'_> {
    let bundle = case
        .shell(IDLE)
        .set(KIND, "sandbox")
        .set("/hostname", "pod");
    let id = bundle.id.clone();
    bundle.set(SANDBOX_ID, id)
}

pub fn namespace_of(container: &Container, name: &str) -> String {
    format!("/proc/{}/ns/{name}", container.pid)
}

pub fn member<'a>(case: &'a Case, pod: &Container, script: &str) -> Bundle<'a> {
    (case.shell(script).without("/hostname"))
        .set(KIND, "container")
        .set(SANDBOX_ID, pod.id.as_str())
        .joining("network", &namespace_of(pod, "net"))
        .joining("ipc", &namespace_of(pod, "ipc"))
        .joining("uts", &namespace_of(pod, "uts"))
}

fn members_share_a_kernel_localhost_ipc_and_volumes(case: &Case) {
    let (volume, memory) = (case.folder("volume"), case.folder("shm"));
    let pod = sandbox(case).bind(&memory, "/dev/shm", "ro").start();
    let sharing = |script: &str, access| {
        (member(case, &pod, script).bind(&volume, "/volume", access))
            .bind(&memory, "/dev/shm", "rw")
    };
    let identity = format!("{PRINT_BOOT_ID}; readlink /proc/self/ns/ipc; hostname");
    sharing("echo prepared >/volume/page", "rw")
        .run()
        .succeeds();

    let script = format!(
        "{identity}; echo shared >/dev/shm/note; echo own >/own; mkfifo /volume/pipe
        httpd -h /volume -p 127.0.0.1:8080; echo piped >/volume/pipe &
        ln -s /volume/log /dev/log; syslogd -O /volume/logged; until [ -S /volume/log ]; do sleep 0.1; done
        {IDLE}"
    );
    let server = sharing(&script, "rw").start();
    let script = format!(
        "{identity}; wget -qO- 127.0.0.1:8080/page; cat /dev/shm/note /volume/pipe
        ln -s /volume/log /dev/log; logger hello; until grep -os hello /volume/logged; do sleep 0.1; done
        ls /own 2>/dev/null || pidof httpd || touch /volume/new 2>/dev/null || echo apart"
    );
    let seen = lines(&sharing(&script, "ro").run().succeeds());
    assert_expected_kernel(case.subject, &seen[0]);
    assert_eq!(seen[..3], lines(&server.stdio.stdout.so_far())[..3]);
    assert_eq!(
        seen[2..],
        ["pod", "prepared", "shared", "piped", "hello", "apart"]
    );
}

fn each_member_has_its_own_life_and_limits(case: &Case) {
    let pod = sandbox(case).start();
    let limited = |script: &str, mib: u64| {
        member(case, &pod, script).set(
            "/linux/resources/memory",
            json!({"limit": mib * MIB, "swap": mib * MIB}),
        )
    };
    let mut echo = limited(
        "trap 'exit 7' TERM; echo ready; while :; do read line && echo $line; done",
        32,
    )
    .start();
    let fill = super::guest_size::fill;
    let big = limited(
        &format!("{} && echo fits; exec {}", fill(150), fill(200)),
        160,
    );
    // The same ID again is how an engine restarts a container.
    let is_exact = limits_each_members_memory(case.subject);
    for _ in 0..2 {
        assert_eq!(big.run().exits(if is_exact { 137 } else { 0 }), "fits\n");
    }
    let missing = limited("", 32).set("/process/args", json!(["/absent"]));
    (missing.command(&["create"]).finish()).fails_naming(&["no such file"]);

    if is_exact {
        assert_eq!(echo.exec(&fill(100)).code, 137);
    }
    (echo.apply(&["update", "--memory", "128M", "--memory-swap", "128M"])).succeeds();
    echo.exec(&fill(100)).succeeds();

    echo.apply(&["pause"]).succeeds();
    echo.stdio.send("while paused\n");
    echo.assert_status("paused");
    assert_eq!(pod.exec("echo awake").succeeds(), "awake\n");
    assert_eq!(echo.stdio.stdout.so_far(), "ready\n");
    echo.apply(&["resume"]).succeeds();
    echo.stdio.wait_for("while paused\n");

    echo.kill("TERM").succeeds();
    assert_eq!(echo.exit_code(), 7);
    pod.assert_status("running");
    if has_vmm(case.subject) {
        let share = format!("/proc/{}/root/share", super::guest_jail::vmm_of(&pod));
        crate::harness::wait_until("only the sandbox's root is shared", || {
            fs::read_dir(&share).unwrap().count() == 1
        });
    }
}

fn pid_namespace_is_shared_when_asked(case: &Case) {
    let pod = sandbox(case).start();
    let beside = |other: &Container, script: &str| {
        member(case, &pod, script).joining("pid", &namespace_of(other, "pid"))
    };
    let sharer = beside(&pod, &format!("sleep 777 & {IDLE}")).start();
    let apart = member(case, &pod, &format!("sleep 888 & {IDLE}")).start();
    let list = "ps | grep -o 'sleep [78]\\{3\\}$'";
    assert_eq!(beside(&pod, list).run().succeeds(), "sleep 777\n");
    assert_eq!(beside(&apart, list).run().succeeds(), "sleep 888\n");
    drop(sharer);
    pod.exec("while ps | grep 'sleep 77[7]$'; do sleep 0.1; done")
        .succeeds();
}

/// As Kubernetes does for `hostUsers: false`.
fn pod_has_a_user_namespace_and_id_mapped_volumes(case: &Case) {
    let map = json!([{"containerID": 0, "hostID": 200_000, "size": 65536}]);
    let in_users = |bundle: &mut Bundle, entry: Value| {
        // Not the files, which are hard links that other cases share.
        let own = ["-type", "d", "-exec", "chown", "200000:200000", "{}", "+"];
        case.busybox(&[&["find", &bundle.in_root("")], &own[..]].concat());
        let linux = &mut bundle.spec["linux"];
        (linux["uidMappings"], linux["gidMappings"]) = (map.clone(), map.clone());
        linux["namespaces"].as_array_mut().unwrap().push(entry);
    };
    let mut pod = sandbox(case);
    in_users(&mut pod, json!({"type": "user"}));
    let pod = pod.start();

    case.file("volume/given", "by the kubelet\n");
    let volume = json!({"type": "bind", "source": case.path("volume"), "destination": "/volume",
        "options": ["rbind", "rw"], "uidMappings": map, "gidMappings": map});
    let script = "set -e; cat /proc/self/uid_map /volume/given; stat -c %u /volume/given
        mkdir /volume/new; echo written >/volume/new/file; touch /own; readlink /proc/self/ns/user";
    let mut bundle = member(case, &pod, script).push("/mounts", volume);
    let path = namespace_of(&pod, "user");
    in_users(&mut bundle, json!({"type": "user", "path": path}));
    let pods = pod.exec("readlink /proc/self/ns/user").succeeds();
    let expected = ["0 200000 65536", "by the kubelet", "0", pods.trim()];
    assert_eq!(lines(&bundle.run().succeeds()), expected);
    let owner = |path: String| fs::metadata(path).map(|it| (it.uid(), it.gid())).unwrap();
    assert_eq!(owner(case.path("volume/new/file")), (0, 0));
    assert_eq!(owner(bundle.in_root("/own")), (200_000, 200_000));
}

fn sandbox_that_cannot_be_read_is_not_taken_for_none(case: &Case) {
    let pod = sandbox(case).create();
    let record = format!("{}/{}/state.json", case.state_root(), pod.id);
    let written = read(&record);
    fs::write(&record, r#"{"version": 99}"#).unwrap();
    let dodging = (member(case, &pod, "true").set("/annotations/io.runtier.tier", "plain"))
        .set("/annotations/io.kubernetes.cri-o.ContainerType", "sandbox");
    let outcome = dodging.run();
    fs::write(&record, written).unwrap();
    outcome.fails_naming(&["state format 99"]);
}
