//! Checkpoints of the tiers that share the host's kernel.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;

use rustix::process::Signal;

use super::engine_specs::{DOCKER_28, recorded};
use super::guest_checkpoints::{ECHO, assert_answers, restore};
use super::workloads::debian;
use crate::harness::{
    Bundle, Case, Container, IDLE, Launch, Network, Outcome, Shim, cgroups, ip, json, names_in,
    parse, read, wait_until,
};

cases![
    threads_and_files_carry_on_in_two_copies,
    paused_container_can_be_saved_and_left,
    connection_survives_in_a_joined_network,
    new_network_has_its_loopback_sysctls_and_hooks,
    output_goes_to_the_new_file,
    volume_keeps_the_mounts_below_it,
    user_namespace_comes_back,
    member_rejoins_the_namespaces_of_its_pod,
    dockers_confinement_comes_back_with_the_new_limits,
    shim_holds_a_restored_task_until_start,
    missing_criu_is_named_and_stops_nothing,
    failures_are_named_and_leave_the_container_running,
    earlier_image_outlasts_a_failed_or_killed_checkpoint,
    hardened_refuses_an_image_with_other_terms,
    hardened_checks_the_threads_before_they_run,
    hardened_refuses_what_would_loosen_it,
    hardened_keeps_a_policy_that_the_bundle_omits,
];

/// CRIU tries out the kernel's TCP over it.
fn need_loopback() {
    ip("link set lo up");
}

fn save(container: &Container, image: &str, flags: &[&str]) -> Outcome {
    need_loopback();
    container.apply(&[&["checkpoint", "--image-path", image], flags].concat())
}

/// Saves the bundle's container, once it has counted one line.
fn image_of(case: &Case, bundle: &Bundle, name: &str) -> String {
    let (mut container, image) = (bundle.start(), case.path(name));
    assert_answers(&mut container, "before", "1 before");
    save(&container, &image, &[]).succeeds();
    image
}

#[track_caller]
fn assert_refused(bundle: &Bundle, image: &str, flags: &[&str], words: &str) {
    let arguments = [&["restore", "--image-path", image], flags].concat();
    bundle.command(&arguments).finish().fails_naming(&[words]);
}

fn threads_and_files_carry_on_in_two_copies(case: &Case) {
    let program = r#"
import sys, threading
def count():
    log = open("/data/log", "w")
    print("ready", flush=True)
    for n, line in enumerate(sys.stdin, 1):
        print(n, line, end="", file=log, flush=True)
        print(n, line, end="", flush=True)
threading.Thread(target=count).start()
"#;
    let bundle = |data: &str| {
        debian(case, &["python3", "-S", "-c", program]).bind(&case.folder(data), "/data", "rw")
    };
    let (mut original, image) = (bundle("data").start(), case.path("image"));
    assert_answers(&mut original, "before", "1 before");
    save(&original, &image, &[]).succeeds();
    assert_eq!(original.exit_code(), 137);
    original.apply(&["state"]).fails_naming(&["does not exist"]);

    let mut copies = ["a", "b"].map(|name| {
        case.busybox(&["cp", "-a", "data", name]);
        (name, restore(&bundle(name), &image))
    });
    for (name, copy) in &mut copies {
        assert_answers(copy, name, &format!("2 {name}"));
        let log = read(&case.path(&format!("{name}/log")));
        assert_eq!(log, format!("1 before\n2 {name}\n"));
        copy.stdio.send_and_close(Vec::new());
        assert_eq!(copy.exit_code(), 0);
    }
}

fn paused_container_can_be_saved_and_left(case: &Case) {
    let (mut original, image) = (case.shell(ECHO).start(), case.path("image"));
    assert_answers(&mut original, "before", "1 before");
    original.apply(&["pause"]).succeeds();
    save(&original, &image, &["--leave-running"]).succeeds();
    original.assert_status("paused");
    original.apply(&["resume"]).succeeds();
    assert_answers(&mut original, "original", "2 original");

    // As containerd's shim for runc calls it.
    let flags = "restore --empty-ns network --detach -no-subreaper --image-path";
    let arguments: Vec<_> = flags.split(' ').chain([&*image]).collect();
    let mut copy = case.shell(ECHO).detach(&arguments);
    assert_answers(&mut copy, "copy", "2 copy");
    copy.assert_status("running");
}

fn connection_survives_in_a_joined_network(case: &Case) {
    let network = Network::new();
    network.ip("link set lo up");
    let listener = network.enter(|| TcpListener::bind("127.0.0.1:7000").unwrap());
    let bundle =
        (case.shell("echo ready; exec nc 127.0.0.1 7000")).joining("network", &network.path());
    let (original, image) = (bundle.start(), case.path("image"));
    let mut peer = listener.accept().unwrap().0;
    peer.write_all(b"before\n").unwrap();
    original.stdio.wait_for("before\n");
    save(&original, &image, &[]).fails_naming(&["criu failed"]);
    save(&original, &image, &["--tcp-established"]).succeeds();
    drop(original);

    peer.write_all(b"meanwhile\n").unwrap();
    let flags = ["--detach", "--tcp-established", "--image-path", &image];
    let mut restored = bundle.detach(&[&["restore"], &flags[..]].concat());
    restored.stdio.wait_for("meanwhile\n");
    restored.stdio.send("after\n");
    let mut answer = [0; 6];
    peer.read_exact(&mut answer).unwrap();
    assert_eq!(&answer, b"after\n");
}

fn new_network_has_its_loopback_sysctls_and_hooks(case: &Case) {
    let told = case.path("told");
    let hook = json!({"path": "/bin/sh", "args": ["sh", "-c", format!("cat >{told}")]});
    let bundle = (case.shell(&format!("httpd -p 127.0.0.1:8000 -h /bin; {ECHO}")))
        .set("/linux/sysctl", json!({"net.ipv4.ip_default_ttl": "7"}))
        .push("/hooks/createRuntime", hook);
    let restored = restore(&bundle, &image_of(case, &bundle, "image"));
    let script = "cat /proc/sys/net/ipv4/ip_default_ttl; wget -qO /dev/null 127.0.0.1:8000/sh";
    assert_eq!(restored.exec(script).succeeds(), "7\n");
    assert!(read(&told).contains(&format!("\"pid\":{}", restored.pid)));
}

fn output_goes_to_the_new_file(case: &Case) {
    let bundle = case.shell("while :; do echo tick; sleep 0.1; done");
    let (image, detach) = (case.path("image"), "--detach");
    let tick_into = |name: &str, arguments: &[&str]| {
        let (log, runtime) = (case.path(name), bundle.command(arguments));
        let mut shell = std::process::Command::new("/bin/sh");
        shell.args(["-c", "\"$@\" </dev/null >\"$0\" 2>&1", &log]);
        let started = shell.arg(runtime.get_program()).args(runtime.get_args());
        assert_eq!(started.launch().exit_code(), 0, "{}", read(&log));
        wait_until("it writes", || read(&log).starts_with("tick\ntick\n"));
    };
    let checkpoint = ["checkpoint", "--image-path", &image, &bundle.id];
    need_loopback();
    tick_into("first", &["run", detach]);
    for name in ["second", "third"] {
        case.runtime(&checkpoint).succeeds();
        tick_into(name, &["restore", detach, "--image-path", &image]);
    }
    case.runtime(&["delete", "--force", &bundle.id]).succeeds();
}

fn volume_keeps_the_mounts_below_it(case: &Case) {
    let (volume, below) = (case.folder("volume"), case.folder("volume/below"));
    case.mount(&["-t", "tmpfs", "below", &below]);
    let bundle = || case.shell(ECHO).bind(&volume, "/new/volume", "rw");
    let image = image_of(case, &bundle(), "image");
    assert_refused(&case.shell(ECHO), &image, &[], "/new/volume");

    let restored = restore(&bundle(), &image);
    case.file("volume/below/note", "from the host");
    let seen = restored.exec("cat /new/volume/below/note").succeeds();
    assert_eq!(seen, "from the host");
}

fn user_namespace_comes_back(case: &Case) {
    let map = json!([{"containerID": 0, "hostID": 200_000, "size": 65536}]);
    let bundle = (case.shell(ECHO))
        .push("/linux/namespaces", json!({"type": "user"}))
        .set("/linux/uidMappings", map.clone())
        .set("/linux/gidMappings", map);
    // Not the files, which are hard links that other cases share.
    let own = ["-type", "d", "-exec", "chown", "200000:200000", "{}", "+"];
    case.busybox(&[&["find", &bundle.in_root("")], &own[..]].concat());
    let mut restored = restore(&bundle, &image_of(case, &bundle, "image"));
    assert_answers(&mut restored, "after", "2 after");
    assert!(read(&format!("/proc/{}/status", restored.pid)).contains("Uid:\t200000\t"));
}

fn member_rejoins_the_namespaces_of_its_pod(case: &Case) {
    let sandbox = case.shell(IDLE).start();
    let kinds = [("network", "net"), ("ipc", "ipc"), ("uts", "uts")];
    let path = |pid: i32, name: &str| format!("/proc/{pid}/ns/{name}");
    let bundle = (kinds.iter()).fold(
        case.shell(ECHO).without("/hostname"),
        |bundle, (kind, name)| bundle.joining(kind, &path(sandbox.pid, name)),
    );
    let mut restored = restore(&bundle, &image_of(case, &bundle, "image"));
    assert_answers(&mut restored, "after", "2 after");
    for (_, name) in kinds {
        let [own, pods] = [restored.pid, sandbox.pid].map(|pid| fs::read_link(path(pid, name)));
        assert_eq!(own.unwrap(), pods.unwrap());
    }
}

fn dockers_confinement_comes_back_with_the_new_limits(case: &Case) {
    let bundle = |pids: u32| {
        let mut bundle = recorded(case, DOCKER_28, ECHO).set("/linux/resources/pids/limit", pids);
        let namespaces = bundle.spec["linux"]["namespaces"].as_array_mut().unwrap();
        namespaces.retain(|it| it["type"] != "cgroup");
        bundle.push("/linux/namespaces", json!({"type": "cgroup"}))
    };
    let script = "grep -E '^(Cap|NoNewPrivs|Seccomp)' /proc/1/status; cat /proc/1/cgroup /proc/keys
        cut -d' ' -f5,6 /proc/1/mountinfo | sort; ls /sys/firmware; cat /etc/hosts";
    let (original, image) = (bundle(50).start(), case.path("image"));
    let before = original.exec(script).succeeds();
    save(&original, &image, &[]).succeeds();

    let mut restored = restore(&bundle(60), &image);
    assert_answers(&mut restored, "after", "1 after");
    assert_eq!(restored.exec(script).succeeds(), before);
    assert_eq!(cgroups::setting(restored.pid, "pids.max"), "60");
    assert!(cgroups::path_of(restored.pid, "pids").ends_with(&restored.id));
}

fn shim_holds_a_restored_task_until_start(case: &Case) {
    Shim::prepare(case);
    need_loopback();
    let (volume, image) = (case.folder("volume"), case.path("image"));
    let script = "touch /v/started; while :; do : >/v/alive; sleep 0.05; done";
    let bundle = || case.shell(script).bind(&volume, "/v", "rw");
    let has = |name: &str| Path::new(&volume).join(name).exists();
    let original = bundle();
    let shim = Shim::start(&original);
    shim.call("Create", shim.creation()).unwrap();
    shim.call("Start", shim.request()).unwrap();
    wait_until("it runs", || has("alive"));
    shim.call("Pause", shim.request()).unwrap();
    (shim.call("Checkpoint", shim.request().bytes(2, &image))).unwrap();
    shim.dismiss();
    fs::remove_file(format!("{volume}/started")).unwrap();

    for is_started in [false, true] {
        let copy = bundle();
        let shim = Shim::start(&copy);
        (shim.call("Create", shim.creation().bytes(8, &image))).unwrap();
        fs::remove_file(format!("{volume}/alive")).ok();
        let state = case.runtime(&["state", &copy.id]).succeeds();
        assert!(state.contains("\"created\""), "{state}");
        (case.runtime(&["exec", &copy.id, "true"])).fails_naming(&["before it is started"]);
        assert!(!has("alive"));
        if is_started {
            shim.call("Start", shim.request()).unwrap();
            wait_until("it carries on", || has("alive"));
        }
        shim.dismiss();
        fs::write(format!("{volume}/alive"), "").unwrap();
    }
    assert!(!has("started"));
}

fn missing_criu_is_named_and_stops_nothing(case: &Case) {
    let (mut container, image) = (case.shell(ECHO).start(), case.path("image"));
    save(&container, &image, &["--leave-running"]).succeeds();
    // The runtime looks here whatever PATH says.
    for folder in ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"] {
        let installed = format!("{folder}/criu");
        if Path::new(&installed).is_file() {
            case.mount(&["--bind", "/dev/null", &installed]);
        }
    }
    let broken = case.file("broken/criu", "#!/bin/sh\necho no libnet >&2; exit 127");
    case.busybox(&["chmod", "+x", &broken]);
    for (folder, cause) in [("none", "no criu is in PATH"), ("broken", "no libnet")] {
        for mut command in [
            case.command(&["checkpoint", "--image-path", &image, &container.id]),
            (case.shell(ECHO)).command(&["restore", "--image-path", &image]),
        ] {
            let outcome = command.env("PATH", case.path(folder)).finish();
            outcome.fails_naming(&[&format!("{cause}. Install the package criu")]);
        }
    }
    assert_answers(&mut container, "still", "1 still");
    assert_answers(&mut restore(&case.shell(ECHO), &image), "whole", "1 whole");
}

fn failures_are_named_and_leave_the_container_running(case: &Case) {
    let (mut container, image) = (case.shell(ECHO).start(), case.path("image"));
    let full = case.folder("full");
    case.mount(&["-t", "tmpfs", "-o", "size=16k", "full", &full]);
    save(&container, &full, &["--work-path", "work"]).fails_naming(&["work/dump.log"]);
    for (flags, words) in [
        (["--parent-path", "/parent"], "must be relative"),
        (["--parent-path", "../none"], "is no folder"),
        (["--status-fd", "77"], "is not open"),
        (["--page-server", "nowhere"], "ADDRESS:PORT"),
        (["--empty-ns", "ipc"], "ipc"),
    ] {
        save(&container, &image, &flags).fails_naming(&[words]);
    }
    assert_answers(&mut container, "still", "1 still");
    save(&container, &image, &[]).succeeds();

    let bundle = || case.shell(ECHO);
    assert_refused(&bundle(), &case.folder("empty"), &[], "no checkpoint");
    let network = Network::new();
    let joining = bundle().joining("network", &network.path());
    assert_refused(&joining, &image, &[], "in linux.namespaces");
    let failing = bundle().push("/hooks/prestart", json!({"path": "/bin/false"}));
    assert_refused(&failing, &image, &[], "prestart hook");
    let emptied = bundle();
    case.busybox(&["rm", "-r", &emptied.in_root("/bin")]);
    assert_refused(&emptied, &image, &[], "restore.log");
    fs::write(format!("{image}/pages-1.img"), "").unwrap();
    assert_refused(&bundle(), &image, &[], "pages-1.img: this part");
    let mut record = parse(&read(&format!("{image}/runtier.json")));
    record["architecture"] = json!(crate::arch::OTHER_ARCHITECTURE);
    case.file("image/runtier.json", &record.to_string());
    assert_refused(&bundle(), &image, &[], "another architecture");
    case.file("image/runtier.json", r#"{"version": 99}"#);
    assert_refused(&bundle(), &image, &[], "format 99");
    fs::remove_file(format!("{image}/runtier.json")).unwrap();
    assert_refused(&bundle(), &image, &[], "another runtime's");
}

fn earlier_image_outlasts_a_failed_or_killed_checkpoint(case: &Case) {
    let disk = case.folder("disk");
    case.mount(&["-t", "tmpfs", "-o", "size=12m", "disk", &disk]);
    let image = image_of(case, &case.shell(ECHO), "disk/image");
    let strangers = ["disk.img", "parent/notes"].map(|name| format!("{image}/{name}"));
    fs::create_dir(format!("{image}/parent")).unwrap();
    (strangers.iter()).for_each(|it| fs::write(it, "the owner's").unwrap());
    let earlier = names_in(&image);
    let assert_is_whole = || {
        assert_answers(&mut restore(&case.shell(ECHO), &image), "after", "2 after");
        let mut names = names_in(&image);
        names.retain(|it| !it.contains("restore"));
        assert_eq!(names, earlier);
    };
    let large = format!("held=$(yes | head -c 16000000); {ECHO}");
    let mut large = case.shell(&large).start();
    save(&large, &image, &["--work-path", "work"]).fails_naming(&["criu failed"]);
    assert_is_whole();

    // CRIU waits for this page server to answer.
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap().to_string();
    let arguments = [
        "checkpoint",
        "--page-server",
        &address,
        "--image-path",
        &image,
        &large.id,
    ];
    let command = case.command(&arguments).launch();
    let connection = server.accept().unwrap();
    command.signal(Signal::KILL);
    assert_eq!(command.exit_code(), 137);
    drop(connection);
    assert_is_whole();
    assert_answers(&mut large, "still", "1 still");

    save(&case.shell(ECHO).start(), &image, &[]).succeeds();
    for path in strangers {
        assert_eq!(fs::read_to_string(path).unwrap(), "the owner's");
    }
}

fn as_plain(bundle: Bundle) -> Bundle {
    bundle.set("/annotations/io.runtier.tier", "plain")
}

fn hardened_refuses_an_image_with_other_terms(case: &Case) {
    let volume = case.folder("volume");
    let bundle = |access| case.shell(ECHO).bind(&volume, "/v", access);
    let plain = image_of(case, &as_plain(bundle("rw")), "plain");
    assert_refused(&bundle("rw"), &plain, &[], "is of the plain tier");

    let image = image_of(case, &bundle("rw"), "image");
    let changed = |path, value| bundle("rw").set(path, value);
    let profile = json!({"defaultAction": "SCMP_ACT_ALLOW",
        "syscalls": [{"names": ["mkdir"], "action": "SCMP_ACT_ERRNO"}]});
    for (other, words) in [
        (as_plain(bundle("rw")), "is of the hardened tier"),
        (bundle("ro"), "the mount at /v"),
        (changed("/linux/seccomp", profile), "linux.seccomp"),
        (changed("/process/capabilities", json!({})), "capabilities"),
        (changed("/process/user/uid", json!(1000)), "process.user"),
        (changed("/root/readonly", json!(true)), "root.readonly"),
        (
            changed("/linux/maskedPaths", json!(["/etc"])),
            "maskedPaths",
        ),
    ] {
        assert_refused(&other, &image, &[], words);
    }
}

/// The record is another image's, as when two checkpoints are copied into one folder.
fn hardened_checks_the_threads_before_they_run(case: &Case) {
    let volume = case.folder("volume");
    let script = "echo ready; read line; echo 1 $line; read line; touch /v/ran";
    let bundle = || case.shell(script).bind(&volume, "/v", "rw");
    let mut record = parse(&read(
        &(image_of(case, &bundle(), "image") + "/runtier.json"),
    ));
    record["sizes"] = json!({});
    let granted = bundle().push("/process/capabilities/bounding", "CAP_SYS_ADMIN");
    let allow_all = json!({"defaultAction": "SCMP_ACT_ALLOW"});
    for (loose, words) in [
        (
            bundle().set("/process/noNewPrivileges", false),
            "lacks no_new_privs",
        ),
        (bundle(), "lacks a seccomp filter"),
        (
            granted.set("/linux/seccomp", allow_all.clone()),
            "capabilities that",
        ),
        (
            bundle().set("/linux/seccomp", allow_all),
            "nothing is mounted at",
        ),
    ] {
        let image = image_of(case, &as_plain(loose), "loose");
        case.file("loose/runtier.json", &record.to_string());
        assert_refused(&bundle(), &image, &[], words);
        assert!(!Path::new(&volume).join("ran").exists());
    }
}

fn hardened_refuses_what_would_loosen_it(case: &Case) {
    let image = image_of(case, &case.shell(ECHO), "image");
    for (flags, words) in [
        (["--manage-cgroups-mode", "full"], "full and strict"),
        (["--lsm-profile", "apparmor:unconfined"], "--lsm-profile"),
    ] {
        assert_refused(&case.shell(ECHO), &image, &flags, words);
    }
    let settings = case.file("criu.conf", "log-file other.log");
    let annotated = (case.shell(ECHO)).set("/annotations/org.criu.config", settings);
    assert_refused(&annotated, &image, &[], "org.criu.config");
    let mut container = annotated.start();
    save(&container, &image, &[]).fails_naming(&["org.criu.config"]);
    assert_answers(&mut container, "still", "1 still");
}

fn hardened_keeps_a_policy_that_the_bundle_omits(case: &Case) {
    super::policy::configure(case, "");
    let (network, image) = (Network::new(), case.path("image"));
    network.plug(0);
    let bundle = || (case.shell(ECHO)).joining("network", &network.path());
    let owner = (bundle().set("/annotations/io.runtier.policy", "offline")).start();
    save(&bundle().start(), &image, &[]).fails_naming(&["policy of another container"]);
    save(&owner, &image, &[]).succeeds();

    let restored = restore(&as_plain(bundle()), &image);
    let state = restored.state();
    assert_eq!([&state["tier"], &state["policy"]], ["hardened", "offline"]);
    let _listener = TcpListener::bind("10.0.0.1:7000").unwrap();
    let outcome = restored.exec("wget -qO- http://10.0.0.1:7000/");
    outcome.fails_naming(&["refused"]);
}
