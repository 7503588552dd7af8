//! How large a guest is, and what is refused because it cannot cross into one.

use std::os::unix::net::UnixListener;

use crate::harness::{Case, IDLE, Launch, json, lines, read};

cases![
    memory_limit_is_usable_and_a_kill_above_it_is_reported,
    annotations_size_the_guest_within_the_operators_bounds,
    host_resources_are_refused_by_name,
    background_process_neither_holds_up_an_exec_nor_dies_with_it,
];

const MIB: u64 = 1 << 20;

fn memory_limit_is_usable_and_a_kill_above_it_is_reported(case: &Case) {
    let fill = |mib: u32| format!("dd if=/dev/zero of=/dev/null bs={mib}M count=1 2>/dev/null");
    let script = format!("{} && echo ready; read go; exec {}", fill(60), fill(500));
    let mut container = case
        .shell(&script)
        .set("/linux/resources/memory/limit", 64 * MIB)
        .start();
    let raise = container.apply(&["update", "--memory", "1G"]);
    raise.fails_naming(&["more than the 64 MiB"]);

    let events = ["events", "--interval", "3s", &container.id];
    let events = case.command(&events).launch();
    events.wait_for(r#""type":"stats""#);
    container.stdio.send("go\n");
    assert_eq!(container.exit_code(), 137);
    events.wait_for(r#""type":"oom""#);
    events.exit_code();
}

fn annotations_size_the_guest_within_the_operators_bounds(case: &Case) {
    let config = case.file("config.toml", "[vm]\nmax_cpus = 2\nmax_memory_mib = 200\n");
    let run = |cpus: &str, memory: &str| {
        case.shell("nproc; awk '/^MemAvailable/ { print int($2 / 1024) }' /proc/meminfo")
            .set("/annotations/io.runtier.vm.cpus", cpus)
            .set("/annotations/io.runtier.vm.memory", memory)
            .command(&["--config", &config, "run"])
            .finish()
    };
    let seen = lines(&run("2", "200").succeeds());
    assert_eq!(seen[0], "2");
    assert!((200..264).contains(&seen[1].parse().unwrap()), "{seen:?}");
    run("3", "200").fails_naming(&["io.runtier.vm.cpus"]);
    run("2", "201").fails_naming(&["io.runtier.vm.memory"]);
}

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
