//! What holds across restarts, and on a full disk.

use std::fs;

use super::{TOKEN, World, apply, assert_recorded, count, fill, records, shrink};
use crate::cases::pods::sandbox;
use crate::harness::{Case, IDLE, Launch, json, wait_until};

cases![
    switch_and_placeholders_outlast_a_restart,
    lockdown_takes_effect_on_a_full_disk,
    nothing_passes_unrecorded_on_a_full_disk,
    log_that_is_removed_or_emptied_goes_on,
];

const BANNER: &str = "nc 192.0.2.10 5432 </dev/null";

fn switch_and_placeholders_outlast_a_restart(case: &Case) {
    let world = World::new(case);
    let bundle = world.shell("trusted", IDLE);
    let first = bundle.start();
    let placeholder = first.exec("echo $API_TOKEN").succeeds();
    apply(case, &first.id, "offline").succeeds();
    assert_eq!(first.state()["policy"], "offline");
    drop(first);

    // An engine restarts a container by deleting it and creating it again.
    let second = bundle.start();
    assert_eq!(second.state()["policy"], "offline");
    second.exec(&format!("! {BANNER}")).succeeds();
    apply(case, &second.id, "trusted").succeeds();
    drop(second);
    let script = format!("{BANNER}; echo $API_TOKEN");
    assert_eq!(
        bundle.script(&script).run().succeeds(),
        format!("banner\n{placeholder}")
    );
    assert_ne!(
        world.shell("trusted", "echo $API_TOKEN").run().succeeds(),
        placeholder
    );

    // A pod's next sandbox has another ID.
    let pod = |uid: &str| {
        let uid = format!("{uid} of {}", case.path(""));
        let bundle = world.place(sandbox(case), "agent");
        bundle
            .set("/annotations/io.kubernetes.cri.sandbox-uid", uid)
            .start()
    };
    let first = pod("one");
    apply(case, &first.id, "offline").succeeds();
    drop(first);
    assert_eq!(pod("one").state()["policy"], "offline");
    assert_eq!(pod("two").state()["policy"], "agent");
    // CRI-O passes on a pod's annotation that names another pod to containerd.
    let forger = (world.place(sandbox(case), "agent"))
        .set(
            "/annotations/io.kubernetes.cri.sandbox-uid",
            format!("one of {}", case.path("")),
        )
        .set("/annotations/io.kubernetes.pod.uid", "own");
    assert_eq!(forger.start().state()["policy"], "agent");
}

fn lockdown_takes_effect_on_a_full_disk(case: &Case) {
    let world = World::new(case);
    ["audit", "state"].iter().for_each(|it| shrink(case, it));
    let script = "echo ready; while read path; do
        curl -s -H \"X-Api-Key: $API_TOKEN\" https://api.example.test/$path; echo $path; done";
    let mut container = world.debian("trusted", script).start();
    let mut call = |path: &str| {
        container.stdio.send(&format!("{path}\n"));
        container.stdio.wait_for(&format!("{path}\n"));
        let requests = world.internet.requests.entries();
        requests
            .iter()
            .any(|it| it.contains(path) && it.contains(TOKEN))
    };
    assert!(call("before"));
    let ballasts = ["audit", "state"].map(|it| fill(case, it));
    // Until the log's last block is full too.
    assert!((0..99).any(|number| !call(&format!("filling-{number}"))));
    let id = case.runtime(&["list", "-q"]).succeeds();
    apply(case, id.trim(), "offline").succeeds();
    ballasts.iter().for_each(|it| fs::remove_file(it).unwrap());
    assert!(!call("after"));
    assert_eq!(container.state()["policy"], "offline");
    assert_recorded(
        case,
        &container.id,
        &[json!({"event": "policy", "policy": "offline"})],
    );
}

fn nothing_passes_unrecorded_on_a_full_disk(case: &Case) {
    let world = World::new(case);
    shrink(case, "audit");
    let script = "echo ready; read _; python3 -S /probes.py connections_to_record
        getent hosts leak.packages.example.test; echo done; sleep 1000";
    let mut container = world.probing("agent", script).start();
    let ballast = fill(case, "audit");
    container.stdio.send("\n");
    container.stdio.wait_for("done\n");
    let said = container.stdio.stdout.so_far();
    let passed: usize = said.lines().nth(1).unwrap().parse().unwrap();
    assert!(passed < 50 && !world.internet.queries.has("leak"), "{said}");

    fs::remove_file(ballast).unwrap();
    let lost = || -> u64 {
        let records = records(case, &container.id);
        records.iter().filter_map(|it| it["denied"].as_u64()).sum()
    };
    wait_until("the refusals are counted", || lost() >= 300 - passed as u64);
    let allowed = json!({"event": "connection", "decision": "allowed"});
    assert_eq!(count(&records(case, &container.id), &allowed), passed);
    container
        .exec("curl -sS http://api.example.test")
        .succeeds();
    case.runtime(&["audit", "--verify", &container.id])
        .succeeds();
}

fn log_that_is_removed_or_emptied_goes_on(case: &Case) {
    let world = World::new(case);
    let script = format!("echo ready; while read word; do {BANNER}; echo $word; done");
    let mut container = world.shell("agent", &script).start();
    let log = case.path(&format!("audit/{}.jsonl", container.id));
    let follower = case.command(&["audit", "--follow", &container.id]).launch();
    follower.wait_for("process");
    let changes: [(&str, &dyn Fn()); 4] = [
        ("removed", &|| fs::remove_file(&log).unwrap()),
        ("emptied", &|| fs::write(&log, "").unwrap()),
        ("renamed", &|| fs::rename(&log, case.path("old")).unwrap()),
        ("folder", &|| {
            fs::remove_dir_all(case.path("audit")).unwrap()
        }),
    ];
    for (word, change) in changes {
        // A rename shows only in the file's times, which have a grain.
        std::thread::sleep(std::time::Duration::from_millis(20));
        change();
        container.stdio.send(&format!("{word}\n"));
        container.stdio.wait_for(&format!("banner\n{word}\n"));
        wait_until("the program is recorded too", || {
            records(case, &container.id).len() > 2
        });
        let records = records(case, &container.id);
        let mut events: Vec<_> = records
            .iter()
            .map(|it| it["event"].as_str().unwrap())
            .collect();
        events[1..].sort();
        assert_eq!(events, ["log-replaced", "connection", "process"], "{word}");
        assert_eq!(records[0]["records"], 3, "{word}");
        follower.wait_for("log-replaced");
    }
    follower.signal(rustix::process::Signal::KILL);
    follower.exit_code();
}
