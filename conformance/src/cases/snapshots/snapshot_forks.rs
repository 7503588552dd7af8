//! New containers and pods from a snapshot.

use std::collections::BTreeSet;

use super::{COUNTER, NAME, SNAPSHOT, ask, configure, counter, fork, on_overlay, snapshot};
use crate::cases::pods::{member, sandbox};
use crate::cases::workloads::overlay;
use crate::harness::{Bundle, Case, Container, Network, http_get, lab, read};

cases![
    three_forks_diverge,
    differences_and_other_tenants_are_refused,
    restart_keeps_the_forks_own_root,
    pod_is_forked_after_its_init_container,
];

fn three_forks_diverge(case: &Case) {
    configure(case, "");
    let networks = [0, 1, 2, 3].map(|number| {
        let network = Network::new();
        network.plug(number);
        network
    });
    let bundle = |number: usize| {
        on_overlay(
            case,
            counter(case).script(&format!("httpd -h / -p 8080; {COUNTER}")),
        )
        .joining("network", &networks[number].path())
        .bind(&case.folder(&format!("volume-{number}")), "/volume", "rw")
        .set("/hostname", format!("host-{number}"))
        .set("/annotations/io.runtier.vm.disk", "8")
    };
    let mut original = bundle(0).start();
    ask(
        &mut original,
        "exec 3>>/page; echo saved | tee /scratch/note >&3",
    );
    snapshot(case, "create", &original, "base").succeeds();
    ask(&mut original, "echo original >&3");

    let mut forks = [1, 2, 3].map(|number| (number, fork(bundle(number), "base")));
    // They keep what they have mapped.
    case.runtime(&["snapshot", "delete", "base"]).succeeds();
    let mut random = BTreeSet::new();
    for (number, fork) in &mut forks {
        let write = "hostname | tee -a /scratch/note /volume/name >&3";
        assert_eq!(ask(fork, write), "<2>");
        random.insert(ask(fork, "head -c 16 /dev/urandom | md5sum"));
        assert_eq!(fork.exec("hostname").succeeds(), format!("host-{number}\n"));
    }
    assert_eq!(random.len(), 3);
    for (number, fork) in &mut forks {
        let own = format!("saved\nhost-{number}\n");
        assert_eq!(
            http_get(&format!("10.{number}.0.2:8080"), "/page"),
            own.as_bytes()
        );
        assert_eq!(ask(fork, "cat /scratch/note"), format!("{own}<4>"));
        assert!(own.ends_with(&read(&case.path(&format!("volume-{number}/name")))));
    }
    assert_eq!(http_get("10.0.0.2:8080", "/page"), b"saved\noriginal\n");

    // A fork is a sandbox like any other.
    let (_, last) = &mut forks[2];
    last.apply(&["suspend"]).succeeds();
    snapshot(case, "create", last, "child").succeeds();
    drop(original);
    let seen = ask(&mut fork(bundle(0), "child"), "cat /page");
    assert_eq!(seen, "saved\nhost-3\n<5>");
    last.stdio.send_and_close(Vec::new());
    assert_eq!(last.exit_code(), 0);
}

fn differences_and_other_tenants_are_refused(case: &Case) {
    case.configure(&format!(
        "trust_tenant_annotation = true\n{}",
        super::settings(case, "")
    ));
    let bundle = || on_overlay(case, counter(case));
    let first = bundle();
    let original = first.start();
    snapshot(case, "create", &original, "base").succeeds();
    let refused = |bundle: Bundle, words: &str| {
        bundle.set(SNAPSHOT, "base").run().fails_naming(&[words]);
    };
    refused(
        bundle().bind(&case.folder("extra"), "/extra", "rw"),
        "/extra",
    );
    refused(bundle().set("/root/readonly", true), "read-only root");
    refused(counter(case), "not an overlay");
    let same_root = first.spec["root"]["path"].clone();
    refused(
        counter(case).set("/root/path", same_root),
        "a root of its own",
    );
    refused(
        bundle().set("/annotations/io.runtier.tenant", "other"),
        "has none of that name",
    );
    for name in ["absent", "../base", ""] {
        bundle()
            .set(SNAPSHOT, name)
            .run()
            .fails_naming(&["snapshot"]);
    }

    // An image is known by its contents, wherever the engine keeps it.
    let image = |name: &str| {
        case.busybox(&["cp", "-a", &lab("busybox"), name]);
        counter(case).set("/root/path", overlay(case, &case.path(name)))
    };
    assert_eq!(ask(&mut fork(image("copy"), "base"), ""), "<1>");
    case.file("other/busybox/added", "");
    refused(image("other/."), "another image");

    let stranger = bundle()
        .set("/annotations/io.runtier.tenant", "other")
        .start();
    snapshot(case, "rollback", &stranger, "base").fails_naming(&["has none of that name"]);
}

fn restart_keeps_the_forks_own_root(case: &Case) {
    configure(case, "");
    let mut original = on_overlay(case, counter(case)).start();
    ask(&mut original, "echo saved >/note");
    snapshot(case, "create", &original, "base").succeeds();
    let bundle = on_overlay(case, counter(case)).set(SNAPSHOT, "base");
    let mut first = bundle.create();
    first.start();
    assert_eq!(ask(&mut first, "echo own >>/note"), "<2>");
    drop(first);
    case.runtime(&["snapshot", "delete", "base"]).succeeds();
    let again = bundle.script("cat /note").run();
    assert!(again.stderr.contains("runs its command"), "{again:?}");
    assert_eq!(again.succeeds(), "saved\nown\n");
}

fn pod_is_forked_after_its_init_container(case: &Case) {
    configure(case, "");
    let pod = |name: &str| on_overlay(case, sandbox(case)).set("/hostname", name);
    let named = |pod: &Container, name: &str, script: &str| {
        on_overlay(case, member(case, pod, script)).set(NAME, name)
    };
    let original = pod("original").start();
    named(&original, "init", "true").run().succeeds();
    let server = format!("echo saved >/page; httpd -h / -p 127.0.0.1:8080; {COUNTER}");
    let mut members = [("server", &*server), ("client", COUNTER)]
        .map(|(name, script)| named(&original, name, script).start());
    ask(&mut members[1], "word=kept");
    snapshot(case, "create", &original, "pod").succeeds();
    let alone = on_overlay(case, counter(case)).set(SNAPSHOT, "pod");
    alone.run().fails_naming(&["of a pod"]);

    let copy = fork(pod("copy"), "pod");
    let forked = |name: &str, script: &str| named(&copy, name, script).set(SNAPSHOT, "pod");
    assert_eq!(forked("init", "echo again").run().succeeds(), "again\n");
    forked("stranger", "true")
        .run()
        .fails_naming(&["no container named"]);
    let mut client = fork(forked("client", COUNTER), "pod");
    client.exec("true").fails_naming(&["rest of its pod"]);
    let mut server = fork(forked("server", &server), "pod");
    assert_eq!(ask(&mut server, "hostname >>/page"), "<1>");
    let fetch = "echo $word; wget -qO- 127.0.0.1:8080/page";
    assert_eq!(ask(&mut client, fetch), "kept\nsaved\ncopy\n<2>");
    assert_eq!(ask(&mut members[1], fetch), "kept\nsaved\n<2>");

    // A member that is restarted runs its command.
    client.stdio.send("exit 4\n");
    assert_eq!(client.exit_code(), 4);
    drop(client);
    assert_eq!(
        ask(&mut forked("client", COUNTER).start(), "echo $word"),
        "\n<1>"
    );
}
