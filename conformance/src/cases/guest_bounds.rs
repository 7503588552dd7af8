//! What cannot cross into a guest.

use std::os::unix::net::UnixListener;

use crate::harness::{Case, IDLE, Launch, json, read};

cases![
    scratch_disks_together_cannot_fill_their_file_system,
    host_resources_are_refused_by_name,
    background_process_neither_holds_up_an_exec_nor_dies_with_it,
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

fn background_process_neither_holds_up_an_exec_nor_dies_with_it(case: &Case) {
    let bundle = case.shell(IDLE);
    let container = bundle.start();
    let late = "(until [ -e /go ]; do sleep 0.1; done; echo late && echo alive >/said) &";
    assert_eq!(
        container.exec(&format!("{late} echo now")).succeeds(),
        "now\n"
    );
    let wait = "touch /go; until [ -s /said ]; do sleep 0.1; done";
    container.exec(wait).succeeds();
    assert_eq!(read(&bundle.in_root("/said")), "alive\n");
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
