//! What cannot cross into a guest.

use std::os::unix::net::UnixListener;
use std::process::Stdio;

use crate::harness::{Case, IDLE, Launch, exit_code_of, json, read};

cases![
    scratch_disks_together_cannot_fill_their_file_system,
    host_resources_are_refused_by_name,
    labels_other_than_an_engines_own_are_refused,
    background_process_does_not_die_with_the_reader_of_its_exec,
];

fn host_resources_are_refused_by_name(case: &Case) {
    let socket = case.path("s");
    let _listener = UnixListener::bind(&socket).unwrap();
    let bundle = || case.shell("true");
    let namespaces = ["network", "ipc", "uts", "mount"].map(|kind| json!({"type": kind}));
    let disk = json!({"path": "/dev/sda", "type": "b", "major": 8, "minor": 0});
    let notify = json!({
        "defaultAction": "SCMP_ACT_ALLOW",
        "listenerPath": socket,
        "syscalls": [{"names": ["mkdir"], "action": "SCMP_ACT_NOTIFY"}],
    });
    for (bundle, words) in [
        (
            bundle().set("/linux/namespaces", json!(namespaces)),
            "the host's pid namespace",
        ),
        (bundle().push("/linux/devices", disk), "/dev/sda"),
        (bundle().bind(&socket, "/s", "rw"), "the host's socket"),
        (bundle().set("/linux/seccomp", notify), "SCMP_ACT_NOTIFY"),
        (bundle().set("/linux/netDevices/none0", json!({})), "none0"),
    ] {
        bundle.command(&["create"]).finish().fails_naming(&[words]);
    }
}

fn labels_other_than_an_engines_own_are_refused(case: &Case) {
    let labelled = |field: &str, label: &str| case.shell(IDLE).set(field, label);
    for (field, label) in [
        ("/process/apparmorProfile", "no-network"),
        ("/process/apparmorProfile", "docker-default-strict"),
        ("/process/selinuxLabel", "system_u:system_r:mine_t:s0"),
    ] {
        let outcome = labelled(field, label).command(&["create"]).finish();
        outcome.fails_naming(&[label]);
    }
    let container = labelled("/process/apparmorProfile", "containers-default-0.50.1")
        .set(
            "/process/selinuxLabel",
            "system_u:system_r:container_t:s0:c1,c2",
        )
        .start();
    let exec = ["exec", "--apparmor", "no-network", &container.id, "true"];
    case.runtime(&exec).fails_naming(&["no-network"]);
}

fn background_process_does_not_die_with_the_reader_of_its_exec(case: &Case) {
    let container = case.shell(IDLE).start();
    let late = "(until [ -e /go ]; do sleep 0.1; done; seq 100000 && echo alive >/said) &";
    let pid_file = case.path("pid");
    let exec = ["exec", "--detach", "--pid-file", &pid_file, &container.id];
    let mut exec = case.command(&[&exec[..], &["sh", "-c", late]].concat());
    exec.launch_with(Stdio::null(), |_| std::io::empty())
        .detached();
    assert_eq!(exit_code_of(read(&pid_file).parse().unwrap()), 0);
    let wait = "touch /go; until [ -s /said ]; do sleep 0.1; done; cat /said";
    assert_eq!(container.exec(wait).succeeds(), "alive\n");
}

fn scratch_disks_together_cannot_fill_their_file_system(case: &Case) {
    let folder = case.folder("disks");
    case.mount(&["-t", "tmpfs", "-o", "size=100m", "disks", &folder]);
    case.configure(&format!("[vm]\ndisk_dir = '{folder}'"));
    let bundle = || {
        (case
            .shell("true")
            .set("/annotations/io.runtier.vm.disk", "30"))
        .set("/linux/resources/memory/limit", 32 << 20)
    };
    let first = bundle().create();
    let second = bundle().command(&["create"]).finish();
    second.fails_naming(&["scratch disks have 30 MiB already"]);
    drop(first);
    drop(bundle().create());
}
