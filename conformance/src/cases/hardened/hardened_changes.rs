//! What the tier changes in a spec that it accepts.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::os::unix::process::CommandExt;

use super::{granting, joining, loosening, run_plain, run_with, settings, without_namespace};
use crate::harness::{Bundle, Case, IDLE, Launch, json, lines};

cases![
    no_new_privs_is_set,
    all_five_capability_sets_are_capped,
    ping_works_without_raw_sockets,
    kernel_files_are_masked,
    kernel_settings_are_read_only,
    bound_null_device_works_but_cannot_be_changed,
    tasks_are_limited_by_default,
    update_cannot_lift_the_pids_limit,
    rootless_container_without_cgroups_gets_an_rlimit,
    landlock_guards_the_host_namespaces_that_the_operator_allows,
    pod_shares_its_namespaces_signals_and_sockets,
];

/// The output is `open` under `plain` and with the rule loosened, and `closed` otherwise.
#[track_caller]
fn assert_changed(case: &Case, mut bundle: Bundle, rule: &str, open: &str, closed: &str) {
    assert_eq!(run_plain(&mut bundle).succeeds(), open);
    assert_eq!(bundle.run().succeeds(), closed);
    let loosened = run_with(&bundle, &loosening(case, &[rule]));
    assert_eq!(loosened.succeeds(), open);
}

fn no_new_privs_is_set(case: &Case) {
    // Without the flag, executing a program gives root its whole bounding set.
    let bundle = case
        .shell("touch /dev/file; chown 5 /dev/file 2>/dev/null && echo gained || echo unchanged")
        .set("/process/capabilities", json!({"bounding": ["CAP_CHOWN"]}))
        .set("/process/noNewPrivileges", false);
    assert_changed(case, bundle, "no-new-privs", "gained\n", "unchanged\n");
}

fn all_five_capability_sets_are_capped(case: &Case) {
    let asked = ["CAP_KILL", "CAP_NET_RAW", "CAP_MKNOD", "CAP_SYS_NICE"];
    let raw = format!("64:{},2,3,1", libc::SYS_socket);
    let script = format!(
        "grep ^Cap /proc/self/status | cut -f2 | uniq -c | xargs
        mknod /dev/another c 1 3 2>/dev/null && echo made; probe {raw}"
    );
    let bundle = granting(case.shell(&script), &asked)
        .set("/process/capabilities/inheritable", asked)
        .set("/process/capabilities/ambient", asked);
    let open = &format!("5 0000000008802020\nmade\n{raw}: ok\n");
    let closed = &format!("5 0000000000000020\n{raw}: errno 1\n");
    assert_changed(case, bundle, "capabilities", open, closed);
}

fn ping_works_without_raw_sockets(case: &Case) {
    let script = "ping -c 1 127.0.0.1 | grep -o '1 received'
        /raw-python -S -c 'import socket; socket.socket(2, 3, 1)' 2>&1 | grep -o PermissionError
        setarch -R cat /proc/self/personality";
    let setup = "cp /usr/bin/python3 /raw-python; setcap cap_net_raw+ep /raw-python cap_net_raw+ep /usr/bin/ping";
    let bundle = crate::cases::workloads::debian(case, &["sh", "-c", setup]);
    let mut bundle = granting(bundle, &["CAP_NET_RAW", "CAP_SETFCAP", "CAP_KILL"]);
    run_plain(&mut bundle).succeeds();
    for user in [0, 1000] {
        bundle = bundle.script(script).set("/process/user/uid", user);
        assert_eq!(
            bundle.run().succeeds(),
            "1 received\nPermissionError\n00040000\n"
        );
    }
}

fn kernel_files_are_masked(case: &Case) {
    let script = "head -c 1 /proc/timer_list | wc -c; head -c 1 /sys/kernel/notes | wc -c
        ls /sys/firmware | head -n 1 | wc -l";
    let bundle = case.shell(script);
    assert_changed(case, bundle, "masked-paths", "1\n1\n1\n", "0\n0\n0\n");
}

fn kernel_settings_are_read_only(case: &Case) {
    // This one belongs to the container's own ipc namespace.
    let script = "(echo 77 >/proc/sys/kernel/msgmni) 2>/dev/null && echo written || echo refused";
    let bundle = case.shell(script);
    assert_changed(case, bundle, "read-only-paths", "written\n", "refused\n");
}

fn bound_null_device_works_but_cannot_be_changed(case: &Case) {
    let script = "echo lost >/hidden && grep ' /hidden ' /proc/mounts | cut -d' ' -f4 | cut -c-2";
    let bundle = case.shell(script).bind("/dev/null", "/hidden", "rw");
    assert_changed(case, bundle, "kernel-files", "rw\n", "ro\n");

    // The same where /dev is a tmpfs, as it is inside another container.
    case.mount(&["-t", "tmpfs", "tmpfs", "/dev"]);
    case.busybox(&["mknod", "-m", "666", "/dev/null", "c", "1", "3"]);
    let bundle = case.shell(script).bind("/dev/null", "/hidden", "rw");
    assert_changed(case, bundle, "kernel-files", "rw\n", "ro\n");
}

const PRINT_LIMIT: &str = "cd /sys/fs/cgroup; cat pids.max pids/pids.max 2>/dev/null; true";

fn with_cgroup_namespace<'a>(case: &'a Case, script: &str) -> Bundle<'a> {
    let namespace = json!({"type": "cgroup"});
    case.shell(script).push("/linux/namespaces", namespace)
}

fn tasks_are_limited_by_default(case: &Case) {
    let unlimited = with_cgroup_namespace(case, PRINT_LIMIT).set("/linux/resources/pids/limit", -1);
    assert_changed(case, unlimited, "pids-limit", "max\n", "4096\n");

    let mut twelve = case.shell("for i in $(seq 12); do sleep 1000 & done; echo all started");
    assert_eq!(run_plain(&mut twelve).succeeds(), "all started\n");
    run_with(&twelve, &settings(case, "pids_limit = 8")).fails_naming(&["can't fork"]);
}

fn update_cannot_lift_the_pids_limit(case: &Case) {
    let container = with_cgroup_namespace(case, IDLE).start();
    let update = |limit| container.apply(&["update", "--pids-limit", limit]);
    update("-1").fails_naming(&["pids-limit"]);
    update("0").succeeds();
    let file = case.file("resources.json", r#"{"unified": {"pids.max": "max"}}"#);
    (container.apply(&["update", "--resources", &file])).fails_naming(&["pids-limit"]);
    assert_eq!(container.exec(PRINT_LIMIT).succeeds(), "4096\n");
    update("5000").succeeds();
    assert_eq!(container.exec(PRINT_LIMIT).succeeds(), "5000\n");
}

fn rootless_container_without_cgroups_gets_an_rlimit(case: &Case) {
    const NOBODY: u32 = 65534;
    let map = json!([{"containerID": 0, "hostID": NOBODY, "size": 1}]);
    let mut bundle = case
        .shell("ulimit -Hu; for i in $(seq 12); do sleep 1000 & done")
        .push("/linux/namespaces", json!({"type": "user"}))
        .set("/linux/uidMappings", map.clone())
        .set("/linux/gidMappings", map)
        .without("/linux/cgroupsPath")
        .without("/linux/resources");
    bundle.spec["mounts"].as_array_mut().unwrap().truncate(2);
    for folder in ["/proc", "/dev"] {
        std::fs::create_dir_all(bundle.in_root(folder)).unwrap();
    }
    std::os::unix::fs::chown(case.folder("state"), Some(NOBODY), Some(NOBODY)).unwrap();
    let config = settings(case, "pids_limit = 8");
    let mut command = bundle.command(&["--config", &config, "run"]);
    let outcome = command.uid(NOBODY).gid(NOBODY).finish();
    assert_eq!(outcome.stdout, "8\n", "{outcome:?}");
    outcome.fails_naming(&["can't fork"]);
}

fn listen(name: &str) -> UnixListener {
    UnixListener::bind_addr(&SocketAddr::from_abstract_name(name).unwrap()).unwrap()
}

fn landlock_guards_the_host_namespaces_that_the_operator_allows(case: &Case) {
    // To the runtime, this case's own network namespace is the host's. Signal 0 sends nothing.
    let _listener = listen("outside");
    let signal = format!("64:{},{}", libc::SYS_kill, std::process::id());
    let script = format!(
        "probe connect:outside {signal} 64:{} | cut -d' ' -f2-",
        libc::SYS_kill
    );
    let bundle = without_namespace(case.shell(&script), "pid");
    let mut bundle = without_namespace(bundle, "network");
    let open = "ok\nok\nok\n";
    assert_eq!(run_plain(&mut bundle).succeeds(), open);
    let run = |rules: &[&str]| run_with(&bundle, &loosening(case, rules)).succeeds();
    assert_eq!(run(&["host-pid", "host-network", "landlock"]), open);

    // SAFETY: with this flag and no attributes, the call only returns Landlock's version.
    let version = unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0_usize, 0_usize, 1) };
    // An older kernel has no scopes, and must run the container without them.
    let closed = "errno 1\nerrno 1\nok\n";
    let expected = if version >= 6 { closed } else { open };
    assert_eq!(run(&["host-pid", "host-network"]), expected);
}

fn pod_shares_its_namespaces_signals_and_sockets(case: &Case) {
    let script = format!("trap 'echo signalled' USR1; probe listen:pod & {IDLE}");
    let sandbox = case.shell(&script).start();
    sandbox.stdio.wait_for("listening\n");
    let kinds = [
        ("pid", "pid"),
        ("ipc", "ipc"),
        ("uts", "uts"),
        ("network", "net"),
    ];
    let member = case.shell("probe connect:pod; kill -USR1 1");
    let member = kinds.iter().fold(member, |bundle, (kind, name)| {
        joining(bundle, kind, &format!("/proc/{}/ns/{name}", sandbox.pid))
    });
    assert_eq!(lines(&member.run().succeeds()), ["connect:pod: ok"]);
    sandbox.stdio.wait_for("signalled\n");
    sandbox.exec("kill -0 1 && ls /proc/1/fd/").succeeds();
}
