//! What only the gvisor tier has: runsc, and what gVisor can and cannot do.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use rustix::process::{Pid, Signal, kill_process};

use super::guest_checkpoints::{ECHO, assert_answers, restore};
use super::hardened::granting;
use super::network::{payload, serve};
use super::pods::{member, sandbox};
use super::workloads::debian;
use crate::harness::{
    Case, Container, IDLE, Launch, Network, http_get, ip, json, lab, lines, parse, read,
};

cases![
    missing_runsc_is_named_with_its_cure,
    broken_runsc_is_named_and_nothing_runs,
    killed_kernel_is_a_failure_with_a_message,
    stopped_kernel_cannot_hold_off_sigkill,
    annotations_of_gvisor_change_nothing,
    kernel_has_neither_the_hosts_files_nor_its_network,
    ping_and_user_namespaces_work,
    sandbox_has_the_namespaces_addresses,
    mapped_file_is_shared_with_the_host,
    pod_is_held_to_the_sum_of_its_members_memory,
    deleted_file_that_cannot_be_saved_is_named,
    sockets_do_not_stop_a_restore_in_another_network,
    checkpoint_of_another_tier_is_refused,
    features_leave_out_what_is_refused,
    execs_that_are_killed_on_their_way_in_harm_nothing,
    execs_leave_nothing_in_the_agents_memory,
];

/// The host's process that is gVisor's kernel.
pub(super) fn kernel_of(container: &Container) -> i32 {
    let listed = container.apply(&["ps", "--format", "json"]).succeeds();
    let pids: Vec<i32> = serde_json::from_str(&listed).expect("a list of numbers");
    let shown = |pid: &str, file: &str| {
        fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap_or_default()
    };
    let has_the_name = |pid: &str| shown(pid, "cmdline").starts_with("runsc-sandbox\0");
    // Its descendants may have it too.
    let is_kernel = |pid: &i32| {
        let status = shown(&pid.to_string(), "status");
        let parent = status.lines().find_map(|it| it.strip_prefix("PPid:\t"));
        has_the_name(&pid.to_string()) && parent.is_some_and(|it| !has_the_name(it))
    };
    (pids.into_iter().find(is_kernel)).expect("the kernel is listed")
}

fn signal_kernel(container: &Container, signal: Signal) {
    kill_process(Pid::from_raw(kernel_of(container)).unwrap(), signal).unwrap();
}

/// Both `run` and `check` must name the cause.
#[track_caller]
fn assert_unusable(case: &Case, cause: &str, code: &str) {
    let bundle = case.shell("touch /ran");
    bundle.run().fails_naming(&[cause]);
    assert!(!fs::exists(bundle.in_root("/ran")).unwrap());
    let report = parse(&case.runtime(&["check", "--json", "gvisor"]).exits(1));
    let mut tiers = report["tiers"].as_array().unwrap().iter();
    let problem = &tiers.find(|it| it["tier"] == "gvisor").unwrap()["problems"][0];
    assert_eq!(problem["code"], code);
    let said = problem.to_string();
    assert!(
        said.contains(cause) && said.contains("Install gVisor's runsc"),
        "{said}"
    );
}

fn missing_runsc_is_named_with_its_cure(case: &Case) {
    for (path, cause) in [
        (case.path("absent"), "absent: no such file"),
        (case.file("text", ""), "text: it is not a program"),
    ] {
        case.configure(&format!("[gvisor]\nrunsc = '{path}'"));
        assert_unusable(case, cause, "runsc-missing");
    }
}

fn broken_runsc_is_named_and_nothing_runs(case: &Case) {
    let sleep = format!("{} sleep 1000", lab("busybox/bin/busybox"));
    let silent = "did not answer within 3 seconds";
    for (script, cause) in [
        ("echo out of order >&2; exit 3", "status 3: out of order"),
        ("kill -SEGV $$", "killed by signal 11"),
        ("exit 0", "runsc started no sandbox"),
        (
            "echo flag provided but not defined: -directfs >&2; exit 2",
            "It is too old",
        ),
        (&format!("{sleep} & exec {sleep}"), silent),
    ] {
        let runsc = case.file("runsc", &format!("#!/bin/sh\n{script}\n"));
        fs::set_permissions(&runsc, Permissions::from_mode(0o755)).unwrap();
        let seconds = if cause == silent { 3 } else { 300 };
        case.configure(&format!(
            "[gvisor]\nrunsc = '{runsc}'\nboot_timeout_seconds = {seconds}"
        ));
        assert_unusable(case, cause, "runsc-unusable");
    }
}

fn killed_kernel_is_a_failure_with_a_message(case: &Case) {
    let container = case.shell(IDLE).start();
    let exec = case
        .command(&["exec", &container.id, "sh", "-c", IDLE])
        .launch();
    exec.wait_for("ready\n");
    signal_kernel(&container, Signal::KILL);
    assert_eq!((container.exit_code(), exec.exit_code()), (137, 137));
    let message = container.stdio.stderr.whole();
    assert!(
        message.starts_with("runtier: gVisor's kernel was killed"),
        "{message}"
    );
}

fn stopped_kernel_cannot_hold_off_sigkill(case: &Case) {
    let container = case.shell(IDLE).start();
    signal_kernel(&container, Signal::STOP);
    container.kill("KILL").succeeds();
    assert_eq!(container.exit_code(), 137);
}

fn annotations_of_gvisor_change_nothing(case: &Case) {
    let (log, volume) = (case.path("debug.log"), case.folder("volume"));
    let mut bundle =
        (case.shell(&format!("echo kept >/volume/file; {IDLE}"))).bind(&volume, "/volume", "rw");
    for (key, value) in [
        ("flag.network", "host"),
        ("flag.host-uds", "all"),
        ("flag.debug", "true"),
        ("flag.debug-log", &log),
        ("spec.mount.volume.source", &volume),
        ("spec.mount.volume.type", "tmpfs"),
        ("spec.mount.volume.share", "container"),
    ] {
        bundle.spec["annotations"][format!("dev.gvisor.{key}")] = json!(value);
    }
    let flags = |container: Container| {
        let line = read(&format!("/proc/{}/cmdline", kernel_of(&container)));
        let mut flags: Vec<_> = line.split('\0').map(str::to_owned).collect();
        flags.retain(|flag| !flag.starts_with("--bundle="));
        flags.sort();
        flags
    };
    let given = flags(bundle.start());
    assert!(given.contains(&"--host-uds=none".to_owned()), "{given:?}");
    assert_eq!(given, flags(case.shell(IDLE).start()));
    assert_eq!(read(&format!("{volume}/file")), "kept\n");
    assert!(!fs::exists(log).unwrap());
}

fn kernel_has_neither_the_hosts_files_nor_its_network(case: &Case) {
    let network = Network::new();
    network.plug(0);
    let container = case.shell(IDLE).joining("network", &network.path()).start();
    let kernel = format!("/proc/{}", kernel_of(&container));
    assert!(!fs::exists(format!("{kernel}/root{}", case.state_root())).unwrap());
    assert!(!fs::exists(format!("{kernel}/root/usr")).unwrap());
    let links = read(&format!("{kernel}/net/dev"));
    assert!(links.contains("lo:") && !links.contains("eth0"), "{links}");
    assert!(read(&format!("{kernel}/status")).contains("Seccomp:\t2"));
}

fn ping_and_user_namespaces_work(case: &Case) {
    let network = Network::new();
    network.plug(0);
    let script = "busybox ping -c 1 -W 100 10.0.0.1 | busybox grep -o '1 packets received'
        setpriv --reuid 1000 --regid 1000 --clear-groups unshare -rm \\
            sh -c 'busybox cat /proc/self/uid_map; busybox mount -t tmpfs tmpfs /tmp && echo mounted'";
    let bundle = debian(case, &["sh", "-c", script]).joining("network", &network.path());
    let bundle = bundle.bind(&lab("busybox/bin/busybox"), "/usr/bin/busybox", "ro");
    let said = granting(bundle, &["CAP_NET_RAW", "CAP_SETUID", "CAP_SETGID"])
        .run()
        .succeeds();
    assert_eq!(lines(&said), ["1 packets received", "0 1000 1", "mounted"]);
}

fn sandbox_has_the_namespaces_addresses(case: &Case) {
    let network = Network::new();
    network.plug(0);
    network.ip("link set eth0 mtu 1400 address 02:00:00:00:00:2a");
    network.ip("route add default via 10.0.0.1");
    ip("link set lo up\nlink set peer0 mtu 1400\naddress add 192.0.2.1/32 dev lo");
    let port = serve("[::]:0", payload());
    let script = format!(
        "set -e; ip address show eth0 | grep -Eo 'mtu [0-9]+|02:00:[0-9a-f:]+|10.0.0.2/24|fd00::2/64'
        nc 192.0.2.1 {port} >/v4; nc fd00::1 {port} >/v6; httpd -h / -p 8080; {IDLE}"
    );
    let container = (case.shell(&script).joining("network", &network.path())).start();
    let mut seen = lines(&container.stdio.stdout.so_far());
    seen.sort();
    assert_eq!(
        seen,
        [
            "02:00:00:00:00:2a",
            "10.0.0.2/24",
            "fd00::2/64",
            "mtu 1400",
            "ready"
        ]
    );
    assert!(http_get("10.0.0.2:8080", "/v6") == payload());
    assert!(http_get("[fd00::2]:8080", "/v4") == payload());
    let pings = case.busybox(&["ping", "-c", "2", "-A", "-W", "100", "10.0.0.2"]);
    assert!(pings.contains(" 2 packets received, 0%"), "{pings}");
}

fn mapped_file_is_shared_with_the_host(case: &Case) {
    let program = "import mmap, os
page = mmap.mmap(os.open('/volume/file', os.O_RDWR), 0)
page[:4] = b'mine'
print('ready', flush=True)
input()
print(page[:8].decode(), flush=True)";
    let file = case.file("volume/file", "........");
    let bundle = debian(case, &["python3", "-S", "-c", program]);
    let mut container = bundle.bind(&case.path("volume"), "/volume", "rw").start();
    assert_eq!(read(&file), "mine....");
    let opened = fs::File::options().write(true).open(&file).unwrap();
    std::os::unix::fs::FileExt::write_all_at(&opened, b"host", 4).unwrap();
    assert_answers(&mut container, "", "minehost");
}

fn pod_is_held_to_the_sum_of_its_members_memory(case: &Case) {
    let pod = sandbox(case).start();
    let limited = |mib: u64| {
        let limits = json!({"limit": mib << 20, "swap": mib << 20});
        (member(case, &pod, IDLE).set("/linux/resources/memory", limits)).start()
    };
    let (small, large) = (limited(32), limited(200));
    let fill = super::guest_size::fill;
    large.exec(&fill(150)).succeeds();
    assert_eq!(small.exec(&fill(300)).code, 137);
    assert_eq!([pod, small, large].map(|it| it.exit_code()), [137; 3]);
}

fn deleted_file_that_cannot_be_saved_is_named(case: &Case) {
    let script = format!("exec 3>/tmp/gone; rm /tmp/gone; {ECHO}");
    let (mut container, image) = (case.shell(&script).start(), case.path("image"));
    let outcome = container.apply(&["checkpoint", "--image-path", &image]);
    outcome.fails_naming(&["tmp/gone has been deleted and is still open"]);
    assert_eq!(fs::read_dir(&image).map_or(0, Iterator::count), 0);
    assert_answers(&mut container, "still", "1 still");
}

fn sockets_do_not_stop_a_restore_in_another_network(case: &Case) {
    let program = "from socket import *
stream = create_connection(('10.0.0.1', 5432))
bound, connected = socket(AF_INET6, SOCK_DGRAM), socket(AF_INET, SOCK_DGRAM)
bound.bind(('fd00::2', 7)); connected.connect(('192.0.2.1', 7))
print('ready', flush=True); input()
try: print(stream.recv(1))
except OSError: print('broken')
print(create_connection(('10.1.0.1', 5432)).getsockname()[0], flush=True)";
    let (old, new, image) = (Network::new(), Network::new(), case.path("image"));
    old.plug(0);
    old.ip("route add default via 10.0.0.1");
    new.plug(1);
    let _server = TcpListener::bind("0.0.0.0:5432").unwrap();
    let bundle = |network: &Network| {
        debian(case, &["python3", "-S", "-c", program]).joining("network", &network.path())
    };
    (bundle(&old)
        .start()
        .apply(&["checkpoint", "--image-path", &image]))
    .succeeds();
    let mut copy = restore(&bundle(&new), &image);
    assert_answers(&mut copy, "", "broken\n10.1.0.2");
}

fn checkpoint_of_another_tier_is_refused(case: &Case) {
    let (bundle, image) = (case.shell(ECHO), case.path("image"));
    (bundle
        .start()
        .apply(&["checkpoint", "--image-path", &image]))
    .succeeds();
    let mut manifest = parse(&read(&format!("{image}/checkpoint.json")));
    assert_eq!(manifest["tier"], "gvisor");
    manifest["tier"] = json!("vm");
    case.file("image/checkpoint.json", &manifest.to_string());
    let outcome = bundle
        .command(&["restore", "--image-path", &image])
        .finish();
    outcome.fails_naming(&["vm tier"]);
}

fn features_leave_out_what_is_refused(case: &Case) {
    let features = |name: &str| {
        let mut command = case.command_of(&lab(&format!("prefix/bin/{name}")), &["features"]);
        let linux = &parse(&command.finish().succeeds())["linux"];
        let has_users = linux["namespaces"]
            .as_array()
            .unwrap()
            .contains(&json!("user"));
        (
            has_users,
            linux["mountExtensions"]["idmap"]["enabled"] == true,
        )
    };
    assert_eq!(
        ["runtier", "runtier-gvisor"].map(features),
        [(true, true), (false, false)]
    );
    let bundle = case
        .shell("true")
        .push("/linux/namespaces", json!({"type": "time"}));
    bundle
        .run()
        .fails_naming(&["cannot provide a time namespace"]);
}

/// Until it executes its program, an exec has the agent's memory.
fn execs_that_are_killed_on_their_way_in_harm_nothing(case: &Case) {
    let script =
        "echo ready; until [ -e /stop ]; do kill -KILL -1; done 2>/dev/null; echo calm; cat";
    let bundle = case.shell(script);
    let container = bundle.start();
    for _ in 0..30 {
        let exec = ["exec", &container.id, "sleep", "1000"];
        assert_ne!(case.command(&exec).launch().exit_code(), 0);
    }
    fs::write(bundle.in_root("/stop"), "").unwrap();
    container.stdio.wait_for("calm\n");
    assert_eq!(container.exec("echo alive").succeeds(), "alive\n");
}

fn execs_leave_nothing_in_the_agents_memory(case: &Case) {
    let container = case.shell(IDLE).start();
    let large = format!("LARGE={}", "x".repeat(100 << 10));
    let free_kib_after = |execs: u32| -> u64 {
        for _ in 0..execs {
            case.runtime(&["exec", "--env", &large, &container.id, "true"])
                .succeeds();
        }
        let free = container.exec("awk '/^MemFree/ { print $2 }' /proc/meminfo");
        free.succeeds().trim().parse().unwrap()
    };
    let (before, after) = (free_kib_after(5), free_kib_after(100));
    // One copy of each environment would be 10,000.
    assert!(
        before < after + 5000,
        "{before} KiB were free, then {after}"
    );
}
