//! The operator's view of the host: sandboxes, metrics, audit logs and changes to live policies.

use std::fs::{self, File};
use std::process::Command;
use std::time::{Duration, SystemTime};

use super::{TOKEN, World, apply, assert_recorded, count, policy, records, secret, supervisor_of};
use crate::cases::pods::{member, sandbox};
use crate::harness::{
    Case, Container, IDLE, Launch, Outcome, Value, json, names_in, parse, wait_until,
};

cases![
    pod_is_one_sandbox_and_goes_by_its_name,
    tenants_text_stays_text,
    denials_are_counted_listed_and_pruned,
    grant_outlasts_a_reload_and_not_a_switch,
    job_passes_under_the_suggested_policy,
];

const BANNER: &str = "nc 192.0.2.10 5432 </dev/null";
const POD_NAME: &str = "/annotations/io.kubernetes.cri.sandbox-name";
const NAMESPACE: &str = "/annotations/io.kubernetes.cri.sandbox-namespace";

/// As the operator types it. Other cases' containers are on the host too.
fn without_root(case: &Case, arguments: &[&str]) -> Outcome {
    let mut command = Command::new(case.subject.program());
    command
        .args(["--config", &case.path("operator.toml")])
        .args(arguments)
        .finish()
}

fn overview(case: &Case, container: &Container) -> Value {
    let all = parse(&without_root(case, &["sandboxes", "--format", "json"]).succeeds());
    let found = all
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["id"] == container.id);
    found.cloned().unwrap_or_default()
}

fn metric(case: &Case, name: &str, labels: &str) -> Vec<u64> {
    let all = case.runtime(&["metrics"]).succeeds();
    let lines = all
        .lines()
        .filter(|it| it.starts_with(&format!("runtier_{name}{{")) && it.contains(labels));
    lines
        .map(|it| it.rsplit(' ').next().unwrap().parse().unwrap())
        .collect()
}

fn pod_is_one_sandbox_and_goes_by_its_name(case: &Case) {
    let (world, name) = (World::new(case), format!("web-{}", std::process::id()));
    let named = |namespace: &str| {
        sandbox(case)
            .set(POD_NAME, name.as_str())
            .set(NAMESPACE, namespace)
    };
    let pod = world.place(named("team"), "agent").start();
    let script = format!("dd if=/dev/zero bs=20M count=1 | {{ head -c1 >/dev/null; {IDLE}; }}");
    let worker = (member(case, &pod, &script).set(NAMESPACE, "team"))
        .set(
            "/annotations/io.kubernetes.cri.image-name",
            "example.test/worker:1",
        )
        .start();
    let mut seen = overview(case, &pod);
    assert!((20 << 20..200 << 20).contains(&seen["memoryBytes"].take().as_u64().unwrap()));
    let expected = json!({"id": pod.id, "root": case.state_root(), "pod": format!("team/{name}"),
        "members": [worker.id], "tier": case.subject.name(), "tenant": "kubernetes/team", "policy": "agent",
        "status": "running", "memoryBytes": null, "gatewayIsUp": true});
    assert_eq!((seen, overview(case, &worker)), (expected, Value::Null));
    let created = json!({"event": "create", "tenant": "kubernetes/team", "image": "example.test/worker:1",
        "args": ["sh", "-c", script]});
    assert_recorded(case, &worker.id, &[created]);

    without_root(case, &["policy", "apply", &name, "offline"]).succeeds();
    assert_eq!(overview(case, &pod)["policy"], "offline");
    assert!(
        without_root(case, &["audit", &name])
            .succeeds()
            .contains("policy=offline")
    );
    let namesake = named("other").start();
    without_root(case, &["policy", "apply", &name, "agent"]).fails_naming(&["any of 2"]);
    without_root(case, &["policy", "apply", &format!("team/{name}"), "agent"]).succeeds();
    without_root(case, &["audit", &namesake.id]).fails_naming(&["has no audit log"]);
    without_root(case, &["policy", "apply", "nobody", "agent"]).fails_naming(&["does not exist"]);

    assert_eq!(metric(case, "gateway_up", ""), [1]);
    case.busybox(&["kill", "-KILL", &supervisor_of(&pod).to_string()]);
    wait_until("it is seen", || {
        overview(case, &pod)["gatewayIsUp"] == false
    });
    assert_eq!(metric(case, "gateway_up", ""), [0]);
}

fn tenants_text_stays_text(case: &Case) {
    let world = World::new(case);
    let text = "a\"} 9\nruntier_forged{b=\"\\ \u{1b}[2J\u{202e}";
    let bundle =
        (sandbox(case).set(POD_NAME, text).set(NAMESPACE, text)).push("/process/args", text);
    let pod = world.place(bundle, "offline").start();
    let commands: [&[&str]; 6] = [
        &["sandboxes"],
        &["sandboxes", "--format", "json"],
        &["metrics"],
        &["audit", &pod.id],
        &["audit", "list"],
        &["audit", "list", "--format", "json"],
    ];
    for command in commands {
        let output = case.runtime(command).succeeds();
        assert!(output.contains("forged"), "{output}");
        assert!(
            output.bytes().all(|it| matches!(it, b' '..=b'~' | b'\n')),
            "{output:?}"
        );
        assert!(!output.contains("\nruntier_forged"), "{output}");
    }
    let table = case.runtime(&["sandboxes"]).succeeds();
    assert_eq!(table.lines().nth(1).unwrap().split_whitespace().count(), 9);
    assert_eq!(overview(case, &pod)["pod"], format!("{text}/{text}"));
    let label = r#"pod="a\\\"} 9\\nruntier_forged{b=\\\"\\\\ \\u{1b}[2J"#;
    assert_eq!(metric(case, "sandbox_info", label), [1]);
}

fn denials_are_counted_listed_and_pruned(case: &Case) {
    let world = World::new(case);
    let gone = world.shell("agent", BANNER);
    gone.run().succeeds();
    let script = format!("{BANNER}; {BANNER}; nc 192.0.2.10 22 </dev/null; {IDLE}");
    let live = world.shell("agent", &script).start();
    let counts = || metric(case, "traffic_total", "kind=\"connection\"");
    wait_until("two were allowed and one denied", || counts() == [2, 1]);
    let denied = case.runtime(&["audit", "--denied", &live.id]).succeeds();
    assert!(
        denied.lines().count() == 1 && denied.contains("192.0.2.10:22"),
        "{denied}"
    );
    let list = parse(
        &case
            .runtime(&["audit", "list", "--format", "json"])
            .succeeds(),
    );
    let summary = |it: &Value| json!([it["id"], it["policy"], it["denied"], it["isDeleted"]]);
    assert_eq!(summary(&list[0]), json!([gone.id, "agent", 0, true]));
    assert_eq!(summary(&list[1]), json!([live.id, "agent", 1, false]));
    case.runtime(&["audit", &live.id[..5]])
        .fails_naming(&["more of the ID"]);

    let prune = |age: &str| case.runtime(&["audit", "prune", "--older-than", age]);
    case.file("audit/notes.jsonl", "{\"mine\": true}\n");
    assert_eq!(prune("1h").succeeds(), "");
    prune("30").fails_naming(&["--older-than"]);
    for name in names_in(&case.path("audit")) {
        let file = File::open(case.path(&format!("audit/{name}"))).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_hours(24 * 3650))
            .unwrap();
    }
    assert_eq!(prune("30d").succeeds(), format!("{}\n", gone.id));
    assert_eq!(
        names_in(&case.path("audit")),
        ["notes.jsonl".into(), format!("{}.jsonl", live.id)]
    );
}

fn grant_outlasts_a_reload_and_not_a_switch(case: &Case) {
    let world = World::new(case);
    let rules = |allow: &str| policy(case, "narrow", &world.with_secret(allow));
    rules("['*.example.test:443']\ndeny = ['192.0.2.11:*']");
    let container = world.debian("narrow", IDLE).start();
    let allow = |target: &str| case.runtime(&["policy", "allow", &container.id, target]);
    let reload = |name: &[&str]| case.runtime(&[&["policy", "reload"], name].concat());
    let reaches = |port: u16| {
        container
            .exec(&format!("bash -c '</dev/tcp/192.0.2.10/{port}'"))
            .code
            == 0
    };
    assert!(!reaches(5432));
    for mistake in ["192.0.2.10", "https://example.test", "a:1\", \"*:*"] {
        allow(mistake).fails_naming(&["HOST:PORT", "IPv6"]);
    }
    allow("192.0.2.11:22").fails_naming(&["deny"]);
    allow("192.0.2.10:5432").succeeds();
    assert!(reaches(5432) && !reaches(443));
    assert_eq!(
        count(&records(case, &container.id), &json!({"event": "grant"})),
        1
    );

    rules("['*.example.test:443', '192.0.2.10:443']");
    secret(case, "token", "a-new-token-0123456789");
    allow("192.0.2.10:80").fails_naming(&["policy reload"]);
    assert_eq!(reload(&["agent"]).succeeds(), "");
    reload(&["narow"]).fails_naming(&["narow.toml"]);
    assert!(!reaches(443));
    assert_eq!(
        reload(&["narrow"]).succeeds(),
        format!("{} narrow\n", container.id)
    );
    assert!(reaches(5432) && reaches(443));
    container
        .exec("curl -sS -H \"X-Api-Key: $API_TOKEN\" https://api.example.test")
        .succeeds();
    assert!(world.internet.requests.has("a-new-token") && !world.internet.requests.has(TOKEN));

    let file = policy(case, "narrow", "broken");
    reload(&[]).fails_naming(&["keeps its rules"]);
    assert!(reaches(443));
    fs::remove_file(file).unwrap();
    apply(case, &container.id, "offline").succeeds();
    reload(&[]).succeeds();
    assert!(!reaches(5432));
    allow("192.0.2.10:5432").succeeds();
    assert!(reaches(5432));
}

fn job_passes_under_the_suggested_policy(case: &Case) {
    let world = World::new(case);
    policy(case, "open", &world.with_secret("['*:*']"));
    let job = "curl -fsS -H \"X-Api-Key: $API_TOKEN\" https://api.example.test/one &&
        curl -fsS http://other.example.test/ && getent hosts a.packages.example.test >/dev/null";
    let tries = "getent hosts '*.example.test'; bash -c '</dev/tcp/192.0.2.99/22'; true";
    let bundle = world.debian("open", &format!("{job}; {tries}"));
    let output = bundle.run().succeeds();
    let suggested = case.runtime(&["policy", "suggest", &bundle.id]).succeeds();
    let allow = r#"
allow = [
    "api.example.test:443",
    "other.example.test:80",
    "192.0.2.99:22", # was refused
    "a.packages.example.test:443", # was only looked up, so the port is a guess
]
"#;
    assert!(
        suggested.contains(allow) && !suggested.contains("forged"),
        "{suggested}"
    );

    case.file("policies/suggested.toml", &suggested);
    let bundle = bundle.set(super::POLICY, "suggested");
    let bundle = bundle.script(job);
    assert_eq!(bundle.run().succeeds(), output);
    for url in [
        "https://other.example.test",
        "https://b.packages.example.test",
    ] {
        assert_ne!(
            world
                .untrusting("suggested", &format!("curl -fksS {url}"))
                .run()
                .code,
            0
        );
    }
}
