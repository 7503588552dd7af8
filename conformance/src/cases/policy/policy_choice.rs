//! Which policy a container gets, and who may have it.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::thread;

use super::{POLICY, apply, assert_recorded, configure, policy, secret};
use crate::cases::hardened::granting;
use crate::cases::pods::{member, namespace_of, sandbox};
use crate::harness::{Case, IDLE, Launch, Network, json, lab, parse, read, wait_until};

cases![
    policy_raises_the_tier_and_the_operator_decides_who_has_which,
    policy_without_tenants_gives_others_no_secret_and_no_way_round_a_default,
    check_finds_what_create_would_refuse_in_a_secret,
    missing_or_invalid_policy_fails_create,
    network_that_has_no_policy_cannot_gain_one,
    loosened_rules_hold_under_a_policy,
    denial_that_cannot_be_lifted_is_reported,
    owner_that_cannot_be_read_keeps_others_out,
    switch_while_a_container_joins_fails_its_create,
];

const TIER: &str = "/annotations/io.runtier.tier";
const NAMESPACE: &str = "/annotations/io.kubernetes.cri.sandbox-namespace";

fn policy_raises_the_tier_and_the_operator_decides_who_has_which(case: &Case) {
    configure(case, "");
    let plain = case.shell(IDLE).set(TIER, "plain").set(POLICY, "offline");
    let owner = plain.start();
    assert_eq!(owner.state()["tier"], "hardened");
    let explained = case.runtime(&["explain", "--json", "--bundle", &plain.folder]);
    assert_eq!(parse(&explained.succeeds())["reason"], "the policy offline");
    // As `docker run --network container:X` does it.
    let joiner = case
        .shell(IDLE)
        .set(TIER, "plain")
        .joining("network", &namespace_of(&owner, "net"));
    assert_eq!(joiner.start().state()["tier"], "hardened");

    // Docker's shim has another state root than its other runtimes.
    let elsewhere = ["--root", &case.path("other-state"), "run"];
    let joiner = joiner
        .script("grep NoNewPrivs /proc/self/status")
        .set("/process/noNewPrivileges", false);
    assert_eq!(
        joiner.command(&elsewhere).finish().succeeds(),
        "NoNewPrivs:\t1\n"
    );
    let passing = case.runtime(&["exec", "--preserve-fds", "1", &owner.id, "true"]);
    passing.fails_naming(&["preserve"]);

    policy(case, "strict", "");
    policy(
        case,
        "wide",
        "tenants = ['kubernetes/trusted']\n[egress]\nallow = ['*:*']",
    );
    let settings = format!(
        "[audit]\ndir = '{}'\n[policy]\ndir = '{}'\ndefault = {{ plain = 'strict' }}",
        case.path("audit"),
        case.path("policies")
    );
    case.configure(&settings);
    let unnamed = case.shell(IDLE).set(NAMESPACE, "others").start();
    assert_recorded(
        case,
        &unnamed.id,
        &[json!({"event": "create", "policy": "strict"})],
    );
    let refusal = ["the policy wide is not for the tenant kubernetes/others"];
    apply(case, &unnamed.id, "wide").fails_naming(&refusal);
    let wide = case
        .shell("true")
        .set(POLICY, "wide")
        .set(NAMESPACE, "others");
    wide.run().fails_naming(&refusal);
    wide.set(NAMESPACE, "trusted").run().succeeds();
}

fn with_secret(file: &str) -> String {
    format!(
        "[egress]\nallow = ['a.test:443']\n[[secret]]\nenv = 'T'\nfile = '{file}'\nhosts = ['a.test']"
    )
}

fn policy_without_tenants_gives_others_no_secret_and_no_way_round_a_default(case: &Case) {
    configure(case, "");
    let rules = with_secret(&secret(case, "token", "value"));
    policy(case, "secret", &rules);
    policy(case, "wide", "[egress]\nallow = ['*:*']");
    let run = |name: &str, namespace: &str| {
        (case
            .shell("true")
            .set(POLICY, name)
            .set(NAMESPACE, namespace))
        .run()
    };
    run("secret", "team-a").fails_naming(&["it has a secret, so it needs `tenants`"]);
    run("wide", "team-a").succeeds();

    let default = "\ndefault.hardened = 'offline'\n[audit]";
    case.configure(&read(&case.path("operator.toml")).replace("\n[audit]", default));
    run("wide", "team-a").fails_naming(&["it would replace a default, so it needs `tenants`"]);
    case.shell("true").set(POLICY, "secret").run().succeeds();
    policy(
        case,
        "secret",
        &format!("tenants = ['kubernetes/team-*']\n{rules}"),
    );
    run("secret", "team-a").succeeds();
    run("secret", "others").fails_naming(&["not for the tenant kubernetes/others"]);
    // A pod under CRI-O can overwrite that engine's own key, but not the kubelet's label.
    let under_cri_o = |namespace: &str| {
        (case.shell("true").set(POLICY, "secret"))
            .set("/annotations/io.kubernetes.cri-o.SandboxName", "k8s_pod")
            .set("/annotations/io.kubernetes.cri-o.Namespace", "team-a")
            .set("/annotations/io.kubernetes.pod.namespace", namespace)
    };
    under_cri_o("team-b").run().succeeds();
    (under_cri_o("others").run()).fails_naming(&["not for the tenant kubernetes/others"]);
    (under_cri_o("others").set(NAMESPACE, "team-a").run()).fails_naming(&["tenant"]);
    policy(case, "secret", &format!("tenants = ['*']\n{rules}"));
    run("secret", "others").succeeds();
}

fn check_finds_what_create_would_refuse_in_a_secret(case: &Case) {
    configure(case, "");
    let path = secret(case, "token", "\u{feff}value\r\n");
    let file = policy(case, "secret", &with_secret(&path));
    let bundle = case.shell("true").set(POLICY, "secret");
    case.runtime(&["policy", "check", &file]).succeeds();
    bundle.run().succeeds();
    let refused = |cause: &str| {
        let checked = case.runtime(&["policy", "check", &file]);
        assert!(
            checked.code != 0 && checked.stderr.contains(cause),
            "{checked:?}"
        );
        bundle.run().fails_naming(&[&path, cause]);
    };
    fs::set_permissions(&path, fs::Permissions::from_mode(0o644)).unwrap();
    refused("readable by all");
    for (contents, cause) in [
        (&b"\n"[..], "is empty"),
        (b"one\ntwo\n", "one line"),
        (b"\xff\xfev\0a\0", "UTF-16"),
        (b"v\0a\0l\0", "UTF-16"),
        ("value\u{a0}".as_bytes(), "a no-break space"),
    ] {
        secret(case, "token", contents);
        refused(cause);
    }
}

fn missing_or_invalid_policy_fails_create(case: &Case) {
    configure(case, "");
    let good = case.file(
        "policies/good.toml",
        "\u{feff}version = 1\r\n[egress]\r\nallow = ['a.test:1']\r\n",
    );
    let digest = case.busybox(&["sha256sum", &good]);
    assert!(
        case.runtime(&["policy", "check", &good])
            .succeeds()
            .contains(&digest[..64])
    );
    let bad = policy(case, "bad", "[egress]\nallow = [\n'a.test:443',\n'b.test']");
    let cause = format!("{bad}: line 5: ");
    case.runtime(&["policy", "check", &bad])
        .fails_naming(&[&cause]);
    for (name, cause) in [
        ("bad", cause.as_str()),
        ("absent", "absent.toml: no such file"),
        ("../policies/good", "is not a policy's name"),
        ("", "is not a policy's name"),
    ] {
        case.shell("echo ran")
            .set(POLICY, name)
            .run()
            .fails_naming(&[cause]);
    }
    case.file("audit", "not a folder");
    let unrecorded = case.shell("echo ran").set(POLICY, "good").run();
    assert!(unrecorded.stderr.contains("audit"), "{unrecorded:?}");
    assert_eq!(unrecorded.exits(1), "");
}

fn network_that_has_no_policy_cannot_gain_one(case: &Case) {
    configure(case, "");
    let pod = sandbox(case).start();
    (member(case, &pod, "true").set(POLICY, "offline").run()).fails_naming(&["which has none"]);
    let orphan = case
        .shell("true")
        .set(crate::cases::pods::SANDBOX_ID, "dropped");
    orphan
        .set(POLICY, "offline")
        .run()
        .fails_naming(&["drop_infra_ctr"]);
    let grant = case.runtime(&["policy", "allow", &pod.id, "example.test:443"]);
    grant.fails_naming(&["without a policy"]);
    case.runtime(&["audit", &pod.id])
        .fails_naming(&["has no audit log"]);
}

fn loosened_rules_hold_under_a_policy(case: &Case) {
    configure(
        case,
        "[hardened]\nloosen = ['capabilities', 'admin-capabilities']",
    );
    let effective = "grep CapEff /proc/self/status | cut -f2";
    let bundle = granting(case.shell(effective), &["CAP_NET_RAW"]);
    assert_eq!(bundle.run().succeeds(), "0000000000002000\n");
    let bundle = bundle.set(POLICY, "offline");
    assert_eq!(bundle.run().succeeds(), "0000000000000000\n");
    granting(bundle, &["CAP_NET_ADMIN"])
        .run()
        .fails_naming(&["rule admin-capabilities"]);
}

fn denial_that_cannot_be_lifted_is_reported(case: &Case) {
    configure(case, "");
    let link = case.path("network");
    // The namespace goes out of reach, goes away, or is unmounted.
    let file = case.file("mount-point", "");
    for (target, is_reported) in [(&*link, true), ("absent", false), (&file, false)] {
        let network = Network::new();
        symlink(network.path(), &link).unwrap();
        let bundle = case.shell(IDLE).set(POLICY, "offline");
        let bundle = bundle.joining("network", &link);
        let container = bundle.start();
        fs::remove_file(&link).unwrap();
        symlink(target, &link).unwrap();
        let deletion = container.apply(&["delete", "--force"]);
        let said = deletion.stderr.clone();
        deletion.succeeds();
        assert_eq!(said.contains("stays closed"), is_reported, "{said}");
        fs::remove_file(&link).unwrap();
    }
}

fn owner_that_cannot_be_read_keeps_others_out(case: &Case) {
    configure(case, "");
    let owner = case.shell(IDLE).set(POLICY, "offline").start();
    let record = format!("{}/{}/state.json", case.state_root(), owner.id);
    let written = read(&record);
    fs::write(&record, r#"{"version": 99}"#).unwrap();
    let joiner = case.shell("true").set(TIER, "plain");
    let outcome = (joiner.joining("network", &namespace_of(&owner, "net"))).run();
    fs::write(&record, written).unwrap();
    outcome.fails_naming(&["state format 99"]);
}

fn switch_while_a_container_joins_fails_its_create(case: &Case) {
    configure(case, "");
    policy(case, "other", "");
    let owner = case.shell(IDLE).set(POLICY, "offline").start();
    let (busybox, reached, go) = (lab("busybox/bin/busybox"), case.path("in"), case.path("go"));
    let wait = format!(": >{reached}; until [ -e {go} ]; do {busybox} sleep 0.05; done");
    let joiner = case
        .shell("true")
        .joining("network", &namespace_of(&owner, "net"))
        .push(
            "/hooks/createRuntime",
            json!({"path": busybox, "args": ["sh", "-c", wait]}),
        );
    thread::scope(|scope| {
        let joining = scope.spawn(|| joiner.run());
        wait_until("the hook runs", || fs::exists(&reached).unwrap());
        let switched = apply(case, &owner.id, "other");
        case.file("go", "");
        switched.succeeds();
        let outcome = joining.join().unwrap();
        outcome.fails_naming(&["changed while the container was being created"]);
    });
    joiner.run().succeeds();
}
