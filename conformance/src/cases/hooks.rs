//! Hooks: their order, the state that they read, and what a failure does.

use crate::differences::assert_expected_kernel;
use crate::harness::{Bundle, Case, Launch, Value, json, lab, lines, parse, read};

cases![
    hooks_run_in_order_and_read_the_state,
    failed_hook_fails_create,
    hook_that_hangs_is_stopped_at_its_timeout,
    failed_poststop_hook_skips_no_other,
];

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

fn host_hook(script: &str) -> Value {
    json!({"path": lab("busybox/bin/sh"), "args": ["sh", "-c", script]})
}

/// Adds a hook that notes its name in `order` and saves the state that it was given and its kernel.
fn recording<'a>(bundle: Bundle<'a>, name: &str, shell: &str, folder: &str) -> Bundle<'a> {
    let script = format!(
        "read -r state; echo \"$state\" >{folder}/{name}; echo {name} >>{folder}/order
        read id <{BOOT_ID}; echo $id >{folder}/{name}.kernel"
    );
    let hook = json!({"path": shell, "args": ["sh", "-c", script]});
    bundle.push(&format!("/hooks/{name}"), hook)
}

fn hooks_run_in_order_and_read_the_state(case: &Case) {
    let notes = case.folder("notes");
    let mut bundle = case
        .shell("echo ready; read go")
        .bind(&notes, "/notes", "rw");
    for name in [
        "prestart",
        "createRuntime",
        "createContainer",
        "poststart",
        "poststop",
    ] {
        bundle = recording(bundle, name, &lab("busybox/bin/sh"), &notes);
    }
    // Only this one is looked up in the container's root.
    let bundle = recording(bundle, "startContainer", "/bin/sh", "/notes");
    let order = || lines(&read(&format!("{notes}/order")));

    let mut container = bundle.create();
    assert_eq!(
        order()[..3],
        ["prestart", "createRuntime", "createContainer"]
    );
    assert!(!order().contains(&"startContainer".to_owned()));
    container.start();
    container.stdio.wait_for("ready\n");
    container.stdio.send("go\n");
    assert_eq!(container.exit_code(), 0);

    // runc runs poststart early, in `create`, so the order of these two is left open.
    let mut at_start = order().split_off(3);
    at_start.sort();
    assert_eq!(at_start, ["poststart", "startContainer"]);
    container.apply(&["delete"]).succeeds();
    assert_eq!(order()[5..], ["poststop"]);

    for name in order() {
        let state = parse(&read(&format!("{notes}/{name}")));
        assert_eq!(
            (&state["id"], &state["bundle"]),
            (&json!(bundle.id), &json!(bundle.folder))
        );
        let kernel = read(&format!("{notes}/{name}.kernel"));
        if name == "startContainer" {
            assert_expected_kernel(case.subject, &kernel);
        } else {
            assert_eq!(kernel, read(BOOT_ID), "{name} did not run on the host");
        }
        match name.as_str() {
            "prestart" | "createRuntime" | "poststart" => assert_eq!(state["pid"], container.pid),
            "poststop" => assert_eq!(state["status"], "stopped"),
            _ => {}
        }
    }
}

fn failed_hook_fails_create(case: &Case) {
    let hook = host_hook("echo the-reason >&2; exit 1");
    let bundle = case.shell("true").push("/hooks/createRuntime", hook);
    let outcome = bundle.command(&["create"]).finish();
    outcome.fails_naming(&["the-reason"]);
}

fn hook_that_hangs_is_stopped_at_its_timeout(case: &Case) {
    let mut hook = host_hook(&format!("exec {} 1000", lab("busybox/bin/sleep")));
    hook["timeout"] = json!(1);
    let bundle = case.shell("true").push("/hooks/prestart", hook);
    bundle.run().fails_naming(&["timeout", "timed out"]);
}

fn failed_poststop_hook_skips_no_other(case: &Case) {
    let note = case.file("note", "");
    let bundle = (case.shell("true"))
        .push("/hooks/poststop", host_hook("echo the-reason >&2; exit 1"))
        .push("/hooks/poststop", host_hook(&format!("echo ran >{note}")));
    let outcome = bundle.run();
    assert!(outcome.stderr.contains("the-reason"), "{}", outcome.stderr);
    outcome.succeeds();
    assert_eq!(read(&note), "ran\n");
}
