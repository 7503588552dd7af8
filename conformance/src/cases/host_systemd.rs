//! `--systemd-cgroup`, against a real systemd.

use std::path::Path;
use std::process::Command;

use super::devices::{PROBE, rule, with_rules};
use crate::differences::takes_updates_while_paused;
use crate::harness::{
    Bundle, Case, Container, IDLE, Launch, Outcome, cgroups, json, read, wait_until,
};

cases![
    container_lives_in_a_delegated_scope,
    default_scope_works_through_the_bus,
    annotations_become_properties,
    limits_and_updates_survive_a_reload,
    v2_memory_and_unified_keys_survive_a_reload,
    device_rules_survive_a_reload,
    v1_device_rules_that_a_reload_would_lose_are_refused,
    failed_unit_is_reset_by_delete,
    failed_create_leaves_no_unit,
    unit_of_another_container_is_left_alone,
    tenants_get_only_harmless_properties,
];

#[track_caller]
pub fn systemctl(arguments: &[&str]) -> String {
    Command::new("systemctl")
        .args(arguments)
        .finish()
        .succeeds()
}

/// Returns once systemd has rewritten the cgroups' files, which it does before it answers again.
#[track_caller]
pub fn reload(systemctl: impl Fn(&[&str]) -> String) {
    systemctl(&["daemon-reload"]);
    systemctl(&["show", "--property=Version"]);
}

#[track_caller]
pub fn assert_no_unit(systemctl: impl Fn(&[&str]) -> String, id: &str) {
    let pattern = format!("*{id}.scope");
    assert_eq!(
        systemctl(&["list-units", "--all", "--no-legend", &pattern]),
        ""
    );
}

#[track_caller]
fn show(id: &str, property: &str) -> String {
    let unit = format!("test-{id}.scope");
    systemctl(&["show", "--value", "--property", property, &unit])
        .trim()
        .to_owned()
}

fn in_scope<'a>(case: &'a Case, script: &str) -> Bundle<'a> {
    let bundle = case.shell(script);
    let path = format!("suite-inner.slice:test:{}", bundle.id);
    bundle.set("/linux/cgroupsPath", path)
}

fn annotated<'a>(mut bundle: Bundle<'a>, property: &str, value: &str) -> Bundle<'a> {
    bundle.spec["annotations"][format!("org.systemd.property.{property}")] = json!(value);
    bundle
}

#[track_caller]
fn start<'a>(bundle: &Bundle<'a>) -> Container<'a> {
    let container = bundle.detach(&["--systemd-cgroup", "run", "--detach"]);
    container.stdio.wait_for("ready\n");
    container
}

#[track_caller]
fn run(bundle: &Bundle) -> Outcome {
    bundle.command(&["--systemd-cgroup", "run"]).finish()
}

#[track_caller]
fn assert_settings(container: &Container, expected: &[(&str, &str)]) {
    for (file, value) in expected {
        assert_eq!(cgroups::setting(container.pid, file), *value, "{file}");
    }
}

fn container_lives_in_a_delegated_scope(case: &Case) {
    let container = start(&in_scope(case, IDLE));
    let id = &container.id;
    let path = format!("/suite.slice/suite-inner.slice/test-{id}.scope");
    let controllers = ["pids", "devices", "freezer"];
    for controller in controllers {
        assert_eq!(cgroups::path_of(container.pid, controller), path);
    }
    assert_eq!(show(id, "ControlGroup"), path);
    assert_eq!(show(id, "Delegate"), "yes");
    container
        .exec("cmp /proc/1/cgroup /proc/self/cgroup")
        .succeeds();
    container.apply(&["pause"]).succeeds();
    let update = || container.apply(&["update", "--pids-limit", "50"]);
    if takes_updates_while_paused(case.subject) {
        update().succeeds();
    } else {
        update().fails_naming(&["paused"]);
    }
    container.assert_status("paused");
    container.apply(&["resume"]).succeeds();
    update().succeeds();
    container.exec("true").succeeds();

    container.apply(&["delete", "--force"]).succeeds();
    assert_no_unit(systemctl, id);
    for controller in controllers {
        assert!(!Path::new(&cgroups::folder(&path, controller)).exists());
    }
}

fn default_scope_works_through_the_bus(case: &Case) {
    let bundle = case.shell(IDLE).without("/linux/cgroupsPath");
    let mut command = bundle.command(&["--systemd-cgroup", "run"]);
    command.env(
        "DBUS_SYSTEM_BUS_ADDRESS",
        "unix:path=/run/dbus/system_bus_socket",
    );
    let run = command.launch();
    run.wait_for("ready\n");
    let scope = cgroups::folder(&format!("/system.slice/runc-{}.scope", bundle.id), "pids");
    assert_ne!(read(&format!("{scope}/cgroup.procs")), "");
    case.command(&["kill", &bundle.id, "KILL"])
        .finish()
        .succeeds();
    assert_eq!(run.exit_code(), 137);
    assert_no_unit(systemctl, &bundle.id);
}

fn annotations_become_properties(case: &Case) {
    let mut bundle = in_scope(case, IDLE);
    let properties = [
        ("KillSignal", "10", "KillSignal", "10"),
        (
            "TimeoutStopUSec",
            "uint64 10000000",
            "TimeoutStopUSec",
            "10s",
        ),
        ("RuntimeMaxSec", "3600", "RuntimeMaxUSec", "1h"),
        (
            "CollectMode",
            "'inactive-or-failed'",
            "CollectMode",
            "inactive-or-failed",
        ),
    ];
    for (name, value, ..) in properties {
        bundle = annotated(bundle, name, value);
    }
    let container = start(&bundle);
    for (.., name, expected) in properties {
        assert_eq!(show(&container.id, name), expected);
    }
}

fn limits_and_updates_survive_a_reload(case: &Case) {
    let bundle = in_scope(case, IDLE)
        .set("/linux/resources/pids/limit", 40)
        .set(
            "/linux/resources/cpu",
            json!({"quota": 40_000, "period": 50_000, "shares": 2}),
        );
    let container = start(&bundle);
    let assert_kept = |pids: &str, quota: &str| {
        reload(systemctl);
        assert_settings(&container, &[("pids.max", pids)]);
        if cgroups::is_unified() {
            assert_settings(
                &container,
                &[("cpu.max", &format!("{quota} 50000")), ("cpu.weight", "1")],
            );
        } else {
            let period = ("cpu.cfs_period_us", "50000");
            assert_settings(
                &container,
                &[("cpu.cfs_quota_us", quota), period, ("cpu.shares", "2")],
            );
        }
    };
    assert_kept("40", "40000");
    container
        .apply(&["update", "--pids-limit", "60", "--cpu-quota", "30000"])
        .succeeds();
    assert_kept("60", "30000");
}

fn v2_memory_and_unified_keys_survive_a_reload(case: &Case) {
    let keys = [
        ("memory.high", "201326592"),
        ("memory.oom.group", "1"),
        ("cpuset.cpus", "0"),
        ("cpu.idle", "1"),
        ("io.weight", "default 300"),
    ];
    let mut bundle = in_scope(case, IDLE).set(
        "/linux/resources/memory",
        json!({"limit": 1 << 30, "swap": 1 << 30}),
    );
    for (file, value) in keys {
        bundle = bundle.set(&format!("/linux/resources/unified/{file}"), value);
    }
    let container = start(&bundle);
    let change = case.file("change.json", r#"{"unified": {"memory.min": "4096"}}"#);
    container
        .apply(&["update", "--resources", &change])
        .succeeds();
    reload(systemctl);
    assert_settings(&container, &keys);
    let memory = [
        ("memory.max", "1073741824"),
        ("memory.swap.max", "0"),
        ("memory.min", "4096"),
    ];
    assert_settings(&container, &memory);
}

fn device_rules_survive_a_reload(case: &Case) {
    let rules = [rule(true, 60, Some(1), "r"), rule(true, 61, None, "rw")];
    let container = start(&with_rules(in_scope(case, IDLE), &rules));
    let assert_kept = || assert_eq!(container.exec(PROBE).succeeds(), "r- -- rw ");
    assert_kept();
    container
        .apply(&["update", "--pids-limit", "60"])
        .succeeds();
    assert_kept();
    reload(systemctl);
    assert_kept();
    container.exec(": </dev/zero >/dev/null").succeeds();
}

fn v1_device_rules_that_a_reload_would_lose_are_refused(case: &Case) {
    let rules = [
        json!({"allow": true, "access": "rwm"}),
        rule(false, 60, Some(1), "rw"),
    ];
    let bundle = with_rules(in_scope(case, "true"), &rules);
    run(&bundle).fails_naming(&["systemd cannot keep"]);
    assert_no_unit(systemctl, &bundle.id);
}

fn failed_unit_is_reset_by_delete(case: &Case) {
    let bundle = annotated(in_scope(case, IDLE), "RuntimeMaxSec", "10");
    let bundle = annotated(bundle, "KillSignal", "9");
    let container = bundle.detach(&["--systemd-cgroup", "create"]);
    wait_until("the unit has failed", || {
        show(&container.id, "ActiveState") == "failed"
    });
    container.apply(&["delete", "--force"]).succeeds();
    assert_no_unit(systemctl, &container.id);
}

fn failed_create_leaves_no_unit(case: &Case) {
    let bundle = || in_scope(case, "true");
    for (bundle, cause) in [
        (
            bundle().set("/process/args", json!(["absent"])),
            "not found",
        ),
        (annotated(bundle(), "NoSuchProperty", "1"), "NoSuchProperty"),
        (
            annotated(bundle(), "TimeoutStopSec", "soon"),
            "value parse error",
        ),
        (
            bundle().set("/linux/cgroupsPath", "/a/b"),
            "slice:prefix:name",
        ),
        (
            bundle().set("/linux/cgroupsPath", "a--b.slice:c:d"),
            "invalid slice name",
        ),
    ] {
        run(&bundle).fails_naming(&[cause]);
        assert_no_unit(systemctl, &bundle.id);
    }
}

fn unit_of_another_container_is_left_alone(case: &Case) {
    let first = start(&in_scope(case, IDLE));
    let same_name = format!("system.slice:test:{}", first.id);
    run(&case.shell("true").set("/linux/cgroupsPath", same_name)).fails_naming(&["already"]);
    first.assert_status("running");
    assert_eq!(show(&first.id, "ActiveState"), "active");
}

fn tenants_get_only_harmless_properties(case: &Case) {
    let bundle = annotated(in_scope(case, "true"), "TasksMax", "uint64 100000");
    run(&bundle).fails_naming(&["org.systemd.property.TasksMax"]);
}
