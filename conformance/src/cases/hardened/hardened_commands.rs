//! `explain` and `exec`.

use std::os::unix::net::UnixListener;

use super::{granting, loosening, without_namespace};
use crate::harness::{Bundle, Case, IDLE, Outcome, Value, json, parse, read};

cases![
    explain_lists_the_changes_and_makes_nothing,
    explain_lists_every_refusal_and_fails,
    explain_fails_on_what_no_guest_can_have,
    bind_with_no_source_does_not_get_the_bundle,
    exec_gains_nothing_even_after_the_configuration_changes,
];

fn explain(case: &Case, bundle: &Bundle, flags: &[&str]) -> Outcome {
    bundle.save();
    case.runtime(&[&["explain", "--bundle", &bundle.folder], flags].concat())
}

fn rules(findings: &Value) -> Vec<&str> {
    let findings = findings.as_array().expect("a list").iter();
    findings.map(|one| one["rule"].as_str().unwrap()).collect()
}

fn explain_lists_the_changes_and_makes_nothing(case: &Case) {
    let bundle = granting(case.shell("true"), &["CAP_KILL", "CAP_NET_RAW"]);
    bundle.save();
    let files = || (case.busybox(&["find", "."]), read(&bundle.config_path()));
    let before = files();
    let text = explain(case, &bundle, &[]).succeeds();
    assert!(
        text.starts_with("The tier is hardened, from the annotation io.runtier.tier.\n"),
        "{text}"
    );
    assert!(
        text.contains("process.capabilities: drops CAP_NET_RAW (rule capabilities)"),
        "{text}"
    );
    let report = parse(&explain(case, &bundle, &["--json"]).succeeds());
    assert_eq!(
        (&report["tier"], &report["refusals"]),
        (&json!("hardened"), &json!([]))
    );
    let changed = rules(&report["changes"]);
    assert_eq!(changed.len(), text.lines().count() - 1);
    assert!(changed.contains(&"io-uring") && changed.contains(&"pids-limit"));
    assert!(
        !changed.contains(&"no-new-privs"),
        "the bundle sets it itself"
    );
    assert_eq!(files(), before);

    let plain = explain(case, &bundle.without("/annotations"), &[]);
    assert_eq!(plain.succeeds(), "The tier is plain, from the default.\n");
}

fn explain_lists_every_refusal_and_fails(case: &Case) {
    let bundle = granting(case.shell("true"), &["CAP_SYS_ADMIN"]).bind("/proc", "/p", "ro");
    let bundle = without_namespace(bundle, "pid");
    let text = explain(case, &bundle, &[]).exits(1);
    assert!(text.contains("refused  mounts[5].source: "), "{text}");
    let report = parse(&explain(case, &bundle, &["--json"]).exits(1));
    assert_eq!(
        rules(&report["refusals"]),
        ["host-pid", "kernel-files", "admin-capabilities"]
    );

    // In a guest the capability is harmless, and the rest is not.
    let bundle = bundle.set("/annotations/io.runtier.tier", "vm");
    let report = parse(&explain(case, &bundle, &["--json"]).exits(1));
    assert_eq!(rules(&report["refusals"]), ["host-pid", "kernel-files"]);
}

fn explain_fails_on_what_no_guest_can_have(case: &Case) {
    let in_vm = || case.shell("true").set("/annotations/io.runtier.tier", "vm");
    explain(case, &in_vm(), &[]).succeeds();
    let sized = in_vm().set("/annotations/io.runtier.vm.cpus", "many");
    explain(case, &sized, &[]).fails_naming(&["io.runtier.vm.cpus"]);
    let socket = case.path("s");
    let _listener = UnixListener::bind(&socket).unwrap();
    explain(case, &in_vm().bind(&socket, "/s", "rw"), &[]).fails_naming(&["the host's socket"]);
}

fn bind_with_no_source_does_not_get_the_bundle(case: &Case) {
    let mount = json!({"destination": "/mnt", "source": "", "options": ["bind"]});
    let bundle = case.shell("true").push("/mounts", mount);
    let fault = ["the bind mount at /mnt has no source"];
    bundle.run().fails_naming(&fault);
    let bundle = bundle.set("/annotations/io.runtier.tier", "vm");
    explain(case, &bundle, &[]).fails_naming(&fault);
}

fn exec_gains_nothing_even_after_the_configuration_changes(case: &Case) {
    let describe = "grep -E '^(Cap|NoNewPrivs|Seccomp)' /proc/self/status; ulimit -Hn
        probe 64:425 clone-newuser; head -c 1 /proc/timer_list | wc -c";
    let files = |most: u32| json!([{"type": "RLIMIT_NOFILE", "soft": most, "hard": most}]);
    let bundle = granting(
        case.shell(&format!("{describe}; {IDLE}")),
        &["CAP_KILL", "CAP_NET_RAW"],
    )
    .set("/process/rlimits", files(100))
    .set("/process/noNewPrivileges", false);
    let config = loosening(case, &[]);
    let container = bundle.detach(&["--config", &config, "create"]);
    container.start();
    container.stdio.wait_for("ready\n");
    let first = container.stdio.stdout.so_far().replace("ready\n", "");
    assert!(
        first.contains("NoNewPrivs:\t1") && first.contains("64:425: errno 1\n"),
        "{first}"
    );

    let loosened = [
        "no-new-privs",
        "capabilities",
        "admin-capabilities",
        "io-uring",
    ];
    let config = loosening(case, &loosened);
    let exec =
        |arguments: &[&str]| case.runtime(&[&["--config", &config, "exec"], arguments].concat());
    let flags = [
        "--cap",
        "CAP_SYS_ADMIN",
        "--cap",
        "CAP_CHOWN",
        "--no-new-privs=false",
    ];
    let command = [&container.id, "sh", "-c", describe];
    assert_eq!(exec(&[&flags[..], &command].concat()).succeeds(), first);

    let all = ["CAP_KILL", "CAP_NET_RAW", "CAP_SYS_ADMIN"];
    let process = json!({
        "args": ["sh", "-c", describe], "env": ["PATH=/bin"], "cwd": "/",
        "noNewPrivileges": false, "rlimits": files(200),
        "capabilities": {
            "bounding": all, "effective": all, "permitted": all, "inheritable": all, "ambient": all,
        },
    });
    let file = case.file("process.json", &process.to_string());
    let outcome = exec(&["--process", &file, &container.id]);
    // CRI-O names no log, and shows this stream as the process's.
    assert_eq!(outcome.stderr, "");
    assert_eq!(outcome.succeeds(), first);
    let log = case.file("exec.log", "");
    let logged = ["--log", &log, "exec", "--process", &file, &container.id];
    case.runtime(&logged).succeeds();
    assert!(read(&log).contains("not granting"));
    let odd = case.file("odd.json", &format!("{process}]"));
    let outcome = exec(&["--process", &odd, &container.id]);
    assert!(outcome.stderr.contains("is ignored"), "{outcome:?}");
}
