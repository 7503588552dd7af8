//! The records of the programs that a sandbox executes.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use super::{POLICY, apply, configure, count, fill, gateway_of, records, shrink, supervisor_of};
use crate::cases::pods::{member, sandbox};
use crate::harness::{Case, Container, IDLE, Value, exit_code_of, json, wait_until};

cases![
    each_program_has_a_record_with_its_arguments_user_and_parent,
    program_that_hides_its_arguments_still_has_a_record,
    programs_of_a_pod_are_recorded_and_those_of_a_neighbour_are_not,
    records_go_on_after_the_gateway_is_killed,
    new_program_is_recorded_once_a_full_disk_has_room,
    flood_is_counted_and_hides_no_new_program,
    host_kernel_kills_a_new_program_that_it_cannot_report,
    host_kernel_reports_programs_in_nested_namespaces,
    guest_reports_each_program_once_across_a_checkpoint,
    snapshot_loses_and_repeats_no_record,
    operator_can_leave_the_programs_out,
];

fn processes(case: &Case, id: &str) -> Vec<Value> {
    let mut all = records(case, id);
    all.retain(|record| record["event"] == "process");
    all
}

/// A record that is written a moment after its program has started.
#[track_caller]
fn await_record(container: &Container, case: &Case, args: Value) {
    wait_until(&format!("{args} is recorded"), || {
        count(&processes(case, &container.id), &json!({ "args": args })) > 0
    });
}

fn suppressed(case: &Case, id: &str, kind: &str) -> u64 {
    let all = records(case, id);
    all.iter().filter_map(|record| record[kind].as_u64()).sum()
}

fn signal(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

fn each_program_has_a_record_with_its_arguments_user_and_parent(case: &Case) {
    configure(case, "");
    let script = "/bin/echo one '' 'two words' >/dev/null; /bin/absent 2>/dev/null
        printf '#!/bin/sh\\n/bin/true last' >/tmp/script; /bin/chmod +x /tmp/script; /tmp/script given
        $(printf %0600d 0 | /bin/tr 0 /)bin/false
        /bin/true $(printf %05000d 0) lost; exit 0";
    let bundle = (case.shell(script).set(POLICY, "offline"))
        .set("/process/user/uid", 1234)
        .set(
            "/process/env",
            json!(["PATH=/bin", "PRIVATE=not-for-the-log"]),
        );
    bundle.run().succeeds();

    let all = processes(case, &bundle.id);
    let of = |path: &str| {
        all.iter()
            .find(|it| it["path"] == path)
            .unwrap_or_else(|| panic!("{path}: {all:#?}"))
    };
    let (shell, echo) = (&all[0], of("/bin/echo"));
    assert_eq!(shell["args"][2], script);
    assert_eq!(echo["args"], json!(["/bin/echo", "one", "", "two words"]));
    assert_eq!(
        (&echo["parent"], &echo["uid"]),
        (&shell["pid"], &json!(1234))
    );
    assert_ne!(echo["pid"], shell["pid"]);
    assert_eq!(
        of("/tmp/script")["args"]
            .as_array()
            .unwrap()
            .last()
            .unwrap(),
        "given"
    );
    let long = all.last().unwrap();
    assert_eq!(long["args"], json!(["/bin/true", "0".repeat(3574), "..."]));
    assert_eq!(count(&all, &json!({"args": ["/bin/true", "last"]})), 1);
    let is_false = |it: &Value| it["path"].as_str().unwrap().ends_with("/bin/false");
    assert!(all.iter().any(is_false), "{all:#?}");
    assert_eq!(all.len(), 8, "{all:#?}");
    assert!(!json!(all).to_string().contains("not-for-the-log"));
    case.runtime(&["audit", "--verify", &bundle.id]).succeeds();
}

fn program_that_hides_its_arguments_still_has_a_record(case: &Case) {
    configure(case, "");
    let script = "/bin/true $(printf '\\377'); exit 0";
    let bundle = case.shell(script).set(POLICY, "offline");
    bundle.run().succeeds();
    let all = processes(case, &bundle.id);
    assert_eq!(all.len(), 2, "{all:#?}");
    assert_eq!(all[1]["parent"], all[0]["pid"]);
    // gVisor describes only what is UTF-8.
    let is_described = case.subject.name() != "gvisor";
    let args = if is_described {
        json!(["/bin/true", "\u{fffd}"])
    } else {
        json!([])
    };
    assert_eq!(all[1]["args"], args);
}

fn programs_of_a_pod_are_recorded_and_those_of_a_neighbour_are_not(case: &Case) {
    configure(case, "");
    let pod = sandbox(case).set(POLICY, "offline").start();
    let neighbour = case.shell(IDLE).set(POLICY, "offline").start();
    for round in ["first", "second"] {
        let script = format!("/bin/true {round}; exit 0");
        member(case, &pod, &script).run().succeeds();
        neighbour.exec("/bin/true neighbour").succeeds();
        await_record(&pod, case, json!(["/bin/true", round]));
    }
    await_record(&neighbour, case, json!(["/bin/true", "neighbour"]));
    let all = processes(case, &pod.id);
    assert_eq!(count(&all, &json!({"path": "/bin/true"})), 2, "{all:#?}");
}

fn records_go_on_after_the_gateway_is_killed(case: &Case) {
    configure(case, "");
    let container = case.shell(IDLE).set(POLICY, "offline").start();
    signal(gateway_of(&container), Signal::KILL);
    container.exec("/bin/true meanwhile").succeeds();
    await_record(&container, case, json!(["/bin/true", "meanwhile"]));

    let restarter = supervisor_of(&container);
    signal(restarter, Signal::KILL);
    assert_eq!(exit_code_of(restarter), 137);
    wait_until("the gateway has gone", || {
        count(
            &records(case, &container.id),
            &json!({"event": "gateway-death"}),
        ) == 2
    });
    apply(case, &container.id, "offline").succeeds();
    container.exec("/bin/true afterwards").succeeds();
    await_record(&container, case, json!(["/bin/true", "afterwards"]));
}

fn new_program_is_recorded_once_a_full_disk_has_room(case: &Case) {
    configure(case, "");
    shrink(case, "audit");
    let script = "/bin/true; echo ready; read _; filler=$(printf %03000d 0)
        for n in 1 2 3 4 5 6; do /bin/true $n $filler; done; /bin/echo new; read _";
    let mut container = case.shell(script).set(POLICY, "offline").start();
    await_record(&container, case, json!(["/bin/true"]));
    let ballast = fill(case, "audit");
    container.stdio.send("\n");
    container.stdio.wait_for("new\n");
    fs::remove_file(ballast).unwrap();
    await_record(&container, case, json!(["/bin/echo", "new"]));
    wait_until("each is recorded or counted", || {
        let recorded = count(
            &processes(case, &container.id),
            &json!({"path": "/bin/true"}),
        );
        recorded as u64 + suppressed(case, &container.id, "process") == 7
    });
}

fn flood_is_counted_and_hides_no_new_program(case: &Case) {
    configure(case, "");
    // Each uses up 42 records' worth.
    let script = "filler=$(printf %03500d 0 | /bin/tr 0 '\\001'); n=0
        while [ $((n += 1)) -le 200 ]; do /bin/true $filler; done; /bin/echo new; exit 0";
    let bundle = case.shell(script).set(POLICY, "offline");
    bundle.run().succeeds();
    let all = processes(case, &bundle.id);
    let (recorded, counted) = (
        count(&all, &json!({"path": "/bin/true"})),
        suppressed(case, &bundle.id, "process"),
    );
    assert!(
        counted > 0 && recorded as u64 + counted == 200,
        "{recorded} and {counted}"
    );
    assert_eq!(all.last().unwrap()["args"], json!(["/bin/echo", "new"]));
}

fn host_kernel_kills_a_new_program_that_it_cannot_report(case: &Case) {
    configure(case, "");
    let script = "filler=$(printf %03500d 0); echo ready; read _; n=0
        while [ $((n += 1)) -le 100 ]; do /bin/true $filler || exit; done
        path=/bin; n=0
        while path=/$path; $path/true $filler; status=$?; [ $status = 0 ]; do n=$((n + 1)); done 2>/dev/null
        /bin/true known && echo $n ran, then $status; read _";
    let mut container = case.shell(script).set(POLICY, "offline").start();
    await_record(&container, case, json!(["sh", "-c", script]));
    let gateway = gateway_of(&container);
    signal(gateway, Signal::STOP);
    container.stdio.send("\n");
    container.stdio.wait_for(" ran, then 137\n");
    signal(gateway, Signal::CONT);

    let said = container.stdio.stdout.so_far();
    let ran: usize = said.split_whitespace().nth(1).unwrap().parse().unwrap();
    assert!(ran >= 60, "{said}");
    wait_until("the kill is counted", || {
        suppressed(case, &container.id, "denied") == 1
    });
    wait_until("each that ran is recorded", || {
        let is_new = |it: &&Value| it["path"].as_str().unwrap().starts_with("//");
        processes(case, &container.id).iter().filter(is_new).count() == ran
    });
    assert!(suppressed(case, &container.id, "process") > 0);
}

fn host_kernel_reports_programs_in_nested_namespaces(case: &Case) {
    configure(case, "[hardened]\nloosen = ['user-namespaces']");
    let bundle = case
        .shell("/bin/unshare -Unpf /bin/true nested")
        .set(POLICY, "offline");
    bundle.run().succeeds();
    let nested = json!({"args": ["/bin/true", "nested"]});
    assert_eq!(count(&processes(case, &bundle.id), &nested), 1);
}

const RUNS_EACH_LINE: &str = "echo ready; while read word; do /bin/echo $word; done";

fn say(container: &mut Container, case: &Case, word: &str) {
    container.stdio.send(&format!("{word}\n"));
    await_record(container, case, json!(["/bin/echo", word]));
}

fn words(case: &Case, id: &str) -> Vec<Value> {
    let echoes = processes(case, id)
        .into_iter()
        .filter(|it| it["path"] == "/bin/echo");
    echoes.map(|it| it["args"][1].clone()).collect()
}

fn guest_reports_each_program_once_across_a_checkpoint(case: &Case) {
    configure(case, "");
    let bundle = case.shell(RUNS_EACH_LINE).set(POLICY, "offline");
    let (mut first, image) = (bundle.start(), case.path("image"));
    say(&mut first, case, "before");
    first.stdio.wait_for("before\n");
    first
        .apply(&["checkpoint", "--image-path", &image])
        .succeeds();
    drop(first);
    let mut second = bundle.detach(&["restore", "--detach", "--image-path", &image]);
    say(&mut second, case, "after");
    assert_eq!(words(case, &second.id), ["before", "after"]);
}

fn snapshot_loses_and_repeats_no_record(case: &Case) {
    configure(case, &crate::cases::snapshots::settings(case, ""));
    let mut container = case.shell(RUNS_EACH_LINE).set(POLICY, "offline").start();
    let id = container.id.clone();
    say(&mut container, case, "saved");
    case.runtime(&["snapshot", "create", &id, "one"]).succeeds();
    say(&mut container, case, "undone");
    case.runtime(&["snapshot", "rollback", &id, "one"])
        .succeeds();
    say(&mut container, case, "again");
    case.runtime(&["suspend", &id]).succeeds();
    say(&mut container, case, "woken");
    assert_eq!(words(case, &id), ["saved", "undone", "again", "woken"]);
}

fn operator_can_leave_the_programs_out(case: &Case) {
    let audit = case.path("audit");
    case.configure(&format!("[audit]\ndir = '{audit}'\nprocesses = false"));
    let bundle = case.shell("/bin/true; exit 0").set(POLICY, "offline");
    bundle.run().succeeds();
    let all = records(case, &bundle.id);
    assert_eq!(count(&all, &json!({"event": "stop"})), 1);
    assert_eq!(count(&all, &json!({"event": "process"})), 0);
}
