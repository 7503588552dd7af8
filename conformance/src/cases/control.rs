//! `pause`, `resume`, `ps`, `kill --all`, `update` and `events`.

use super::guest_size::fill;
use crate::differences::{
    host_counts_oom_kills, statistics_have_memory_events, workload_is_visible_on_host,
};
use crate::harness::{Case, IDLE, Launch, cgroups, json, lines, parse, read, wait_until};

cases![
    paused_container_does_nothing_until_resumed,
    exec_that_waits_for_a_resume_ends_with_the_container,
    ps_lists_host_pids_of_the_container,
    kill_all_reaches_every_process,
    update_changes_the_limits_that_the_workload_sees,
    statistics_count_the_workloads_processes_and_memory,
    memory_limit_is_usable_and_a_kill_above_it_is_reported,
];

const MIB: u64 = 1 << 20;

fn paused_container_does_nothing_until_resumed(case: &Case) {
    let mut container = case.shell("echo ready; cat").start();
    container.apply(&["resume"]).fails_naming(&["not paused"]);
    container.apply(&["pause"]).succeeds();
    container.stdio.send("while paused\n");
    // These commands also give a workload that is wrongly awake the time to answer.
    container.assert_status("paused");
    container.exec("true").fails_naming(&["paused"]);
    assert_eq!(container.stdio.stdout.so_far(), "ready\n");

    container.apply(&["resume"]).succeeds();
    container.assert_status("running");
    container.stdio.wait_for("while paused\n");

    container.apply(&["pause"]).succeeds();
    container.apply(&["delete", "--force"]).succeeds();
    assert_eq!(container.exit_code(), 137);
}

fn exec_that_waits_for_a_resume_ends_with_the_container(case: &Case) {
    for end in [&["kill", "ID", "KILL"], &["delete", "--force", "ID"]] {
        let container = case.shell(IDLE).start();
        let folder = cgroups::folder(&cgroups::path_of(container.pid, "freezer"), "freezer");
        let count = || read(&format!("{folder}/cgroup.procs")).lines().count();
        container.apply(&["pause"]).succeeds();
        let before = count();
        let exec = ["exec", "--ignore-paused", &container.id, "sleep", "1000"];
        let exec = case.command(&exec).launch();
        wait_until("the exec is frozen too", || count() > before);

        let end = end.map(|word| if word == "ID" { &container.id } else { word });
        case.runtime(&end).succeeds();
        assert_ne!(exec.exit_code(), 0);
        assert_eq!(container.exit_code(), 137);
    }
}

fn ps_lists_host_pids_of_the_container(case: &Case) {
    let container = case
        .shell("sleep 1000 & sleep 1000 & echo ready; wait")
        .start();
    let listed = container.apply(&["ps", "--format", "json"]).succeeds();
    let pids: Vec<i32> = serde_json::from_str(&listed).expect("a list of numbers");
    assert!(pids.contains(&container.pid), "{pids:?}");
    for pid in &pids {
        assert!(
            read(&format!("/proc/{pid}/cgroup")).contains(&container.id),
            "{pid}"
        );
    }
    if workload_is_visible_on_host(case.subject) {
        assert_eq!(pids.len(), 3);
    }

    let table = lines(&container.apply(&["ps"]).succeeds());
    assert!(table[0].contains("PID"), "{table:?}");
    assert!(
        table
            .iter()
            .any(|row| row.contains(&format!(" {} ", container.pid))),
        "{table:?}"
    );
}

fn kill_all_reaches_every_process(case: &Case) {
    let script = format!(
        "trap 'echo parent' USR1; (trap 'echo child' USR1; {IDLE}) &
        while :; do sleep 1000 & wait; done"
    );
    let container = case.shell(&script).start();
    case.runtime(&["kill", "--all", &container.id, "USR1"])
        .succeeds();
    container.stdio.wait_for("parent\n");
    container.stdio.wait_for("child\n");
    case.runtime(&["kill", "--all", &container.id, "KILL"])
        .succeeds();
    assert_eq!(container.exit_code(), 137);
}

fn update_changes_the_limits_that_the_workload_sees(case: &Case) {
    let container = case
        .shell(IDLE)
        .push("/linux/namespaces", json!({"type": "cgroup"}))
        .set("/linux/resources/pids/limit", 50)
        .set("/linux/resources/memory/limit", 128 * MIB)
        .start();
    let assert_limits = |pids: u64, memory: u64| {
        // Two of these files are cgroup v2's and two are v1's.
        let script = "cd /sys/fs/cgroup
            cat pids.max memory.max pids/pids.max memory/memory.limit_in_bytes 2>/dev/null; true";
        assert_eq!(
            container.exec(script).succeeds(),
            format!("{pids}\n{memory}\n")
        );
    };
    assert_limits(50, 128 * MIB);

    container
        .apply(&["update", "--pids-limit", "60"])
        .succeeds();
    assert_limits(60, 128 * MIB);

    let mut update = case
        .command(&["update", "--resources", "-", &container.id])
        .launch();
    update.send(&json!({"memory": {"limit": 96 * MIB}, "pids": {"limit": 70}}).to_string());
    update.finish().succeeds();
    assert_limits(70, 96 * MIB);
}

fn statistics_count_the_workloads_processes_and_memory(case: &Case) {
    let script = "dd if=/dev/zero of=/dev/ballast bs=1M count=16; sleep 1000 & echo ready; wait";
    let container = case
        .shell(script)
        .set("/linux/resources/pids/limit", 50)
        .start();
    let event = parse(&container.apply(&["events", "--stats"]).succeeds());
    assert_eq!(
        (&event["type"], &event["id"]),
        (&json!("stats"), &json!(container.id))
    );
    let data = &event["data"];
    assert_eq!(data["pids"], json!({"current": 2, "limit": 50}));
    assert!(
        data["memory"]["usage"]["usage"].as_u64() >= Some(16 * MIB),
        "{data}"
    );
    assert!(data["cpu"]["usage"]["total"].as_u64() > Some(0), "{data}");
}

fn memory_limit_is_usable_and_a_kill_above_it_is_reported(case: &Case) {
    let script = format!("{} && echo ready; read go; exec {}", fill(60), fill(500));
    let mut container = case
        .shell(&script)
        .set("/linux/resources/memory/limit", 64 * MIB)
        .set("/linux/resources/memory/swap", 64 * MIB)
        .start();
    let cgroup = cgroups::folder(&cgroups::path_of(container.pid, "memory"), "memory");
    let events = ["events", "--interval", "3s", &container.id];
    let events = case.command(&events).launch();
    events.wait_for("\n");
    let first = parse(&lines(&events.stdout.so_far())[0]);
    assert_eq!(first["type"], "stats");
    assert_eq!(
        first["data"]["memory"]["events"].is_object(),
        statistics_have_memory_events(case.subject),
        "{first}"
    );
    container.stdio.send("go\n");
    assert_eq!(container.exit_code(), 137);
    events.wait_for(r#""type":"oom""#);
    if host_counts_oom_kills(case.subject) {
        let counters = if cgroups::is_unified() {
            read(&format!("{cgroup}/memory.events"))
        } else {
            read(&format!("{cgroup}/memory.oom_control"))
        };
        assert!(counters.contains("oom_kill 1\n"), "{counters}");
    }
    drop(container);
    events.exit_code();
}
