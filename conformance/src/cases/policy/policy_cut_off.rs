//! `policy apply` on a sandbox that began without a policy.

use super::{POLICY, World, apply};
use crate::cases::pods::{member, sandbox};
use crate::harness::{Bundle, Case, IDLE, json, parse};

cases![
    offline_cuts_off_a_sandbox_without_a_policy_also_after_a_restart,
    offline_cuts_off_a_whole_pod_and_its_later_links,
    guest_that_was_cut_off_is_offline_after_a_checkpoint,
    host_kernel_sandbox_that_could_get_round_it_is_refused,
];

const BANNER: &str = "nc -w 2 192.0.2.10 5432 </dev/null | grep banner";

fn open<'a>(world: &World<'a>, script: &str) -> Bundle<'a> {
    world.shell("", script).without(POLICY)
}

fn offline_cuts_off_a_sandbox_without_a_policy_also_after_a_restart(case: &Case) {
    let world = World::new(case);
    // One connection stays open, and gets a request for each line.
    let script =
        "echo ready; while read path; do printf \"GET /$path HTTP/1.1\\r\\nHost: a\\r\\n\\r\\n\"
        echo sent $path >&2; done | nc 192.0.2.10 80 >/dev/null; sleep 1000";
    let bundle = open(&world, &format!("exec 2>&1; {script}"));
    world.network.ip("link set lo up");
    let mut container = bundle.start();
    container.stdio.send("before\n");
    crate::harness::wait_until("it arrives", || world.internet.requests.has("/before"));
    apply(case, &container.id, "agent").fails_naming(&["without a policy", "allows nothing"]);
    container
        .exec(&format!("nslookup first.example.test 192.0.2.53; {BANNER}"))
        .succeeds();
    assert!(world.internet.queries.has("first"));

    apply(case, &container.id, "offline").succeeds();
    container.stdio.send("after\n");
    container.stdio.wait_for("sent after\n");
    let others = "! timeout 2 nslookup leak.example.test 192.0.2.53 && ! ping -c 1 -W 1 192.0.2.11";
    container
        .exec(&format!("! {BANNER} && {others}"))
        .succeeds();
    assert!(!world.internet.requests.has("/after") && !world.internet.queries.has("leak"));
    assert!(
        !world
            .internet
            .reached()
            .iter()
            .any(|it| it.contains("192.0.2.11"))
    );
    let within =
        "echo inside | nc -l -p 9999 & until nc 127.0.0.1 9999 </dev/null; do sleep 0.1; done";
    assert_eq!(container.exec(within).succeeds(), "inside\n");
    assert_eq!(container.state()["policy"], "offline");
    let listed = parse(&case.runtime(&["sandboxes", "--format", "json"]).succeeds());
    assert_eq!(listed[0]["policy"], "offline");
    apply(case, &container.id, "offline").succeeds();

    drop(container);
    let restarted = bundle.script(IDLE).start();
    assert_eq!(restarted.state()["policy"], "offline");
    restarted.exec(&format!("! {BANNER}")).succeeds();
    drop(restarted);
    // The namespace is as it was for the next one.
    open(&world, BANNER).run().succeeds();
}

fn offline_cuts_off_a_whole_pod_and_its_later_links(case: &Case) {
    let world = World::new(case);
    let pod = world.place(sandbox(case), "").without(POLICY).start();
    let container = member(case, &pod, IDLE).start();
    container.exec(BANNER).succeeds();
    apply(case, &container.id, "offline").succeeds();
    assert_eq!(
        [&pod, &container].map(|it| it.state()["policy"].clone()),
        ["offline"; 2]
    );

    world.network.ip("link delete eth0");
    world.internet.connect(&world.network, 1);
    container.exec(&format!("! {BANNER}")).succeeds();
    member(case, &pod, "true")
        .run()
        .fails_naming(&["has cut off"]);
    drop(container);
    pod.exec(&format!("! {BANNER}")).succeeds();
}

fn guest_that_was_cut_off_is_offline_after_a_checkpoint(case: &Case) {
    let world = World::new(case);
    let (container, image) = (open(&world, IDLE).start(), case.path("image"));
    apply(case, &container.id, "offline").succeeds();
    container
        .apply(&["checkpoint", "--image-path", &image])
        .succeeds();
    drop(container);
    let copy = open(&world, IDLE).detach(&["restore", "--detach", "--image-path", &image]);
    assert_eq!(copy.state()["policy"], "offline");
    copy.exec(&format!("! {BANNER}")).succeeds();
}

fn host_kernel_sandbox_that_could_get_round_it_is_refused(case: &Case) {
    let world = World::new(case);
    let refused = |bundle: Bundle, cause: &str| {
        let container = bundle.start();
        apply(case, &container.id, "offline").fails_naming(&["cannot be cut off", cause]);
        assert_eq!(container.state()["policy"], json!(null));
    };
    let plain = open(&world, IDLE)
        .set("/annotations/io.runtier.tier", "plain")
        .start();
    refused(
        open(&world, IDLE),
        &format!("{} is in the plain tier", plain.id),
    );
    drop(plain);

    super::configure(
        case,
        "[hardened]\nloosen = ['capabilities', 'host-network']",
    );
    let raw = ["bounding", "permitted", "effective"]
        .into_iter()
        .fold(open(&world, IDLE), |bundle, set| {
            bundle.push(&format!("/process/capabilities/{set}"), "CAP_NET_RAW")
        });
    refused(raw, "CAP_NET_RAW");
    refused(case.shell(IDLE).sharing("network"), "the host's network");

    super::configure(case, "[hardened]\nloosen = ['user-namespaces']");
    let moves = format!("sleep 1000 & exec unshare -Un sh -c '{IDLE}'");
    refused(open(&world, &moves), "a network namespace of its own");
}
