//! Which certificates a sandbox's programs trust.

use std::fs;

use super::{World, apply};
use crate::harness::{Case, IDLE, names_in, read};

cases![
    store_can_be_updated_and_keeps_the_changes,
    users_and_operators_roots_both_count,
];

pub(super) const HELLO: &str = "hello from api.example.test\n";
pub(super) const WGET: &str = "env -i wget -qO- https://api.example.test";

fn store_can_be_updated_and_keeps_the_changes(case: &Case) {
    let world = World::new(case);
    let script = format!(
        "set -e; cp /dev/own.pem /usr/local/share/ca-certificates/own.crt; rm /etc/ssl/certs/ISRG_Root_X1.pem
        mkdir /etc/ssl/certs/new; echo kept >/etc/ssl/certs/new/file; mkfifo /etc/ssl/certs/pipe
        cp /etc/ssl/certs/ca-certificates.crt /tmp/bundle; cat /dev/own.pem >>/tmp/bundle
        mv /tmp/bundle /etc/ssl/certs/ca-certificates.crt; {WGET}"
    );
    let (own, bundle) = (another_root(case), world.untrusting("trusted", &script));
    let store = case.path("merged/etc/ssl/certs/ca-certificates.crt");
    let before = read(&store);
    assert_eq!(
        bundle.bind(&own, "/dev/own.pem", "ro").run().succeeds(),
        HELLO
    );
    assert_eq!(read(&store), before + &read(&own));
    assert_eq!(read(&case.path("merged/etc/ssl/certs/new/file")), "kept\n");
    let anchors = names_in(&case.path("merged/usr/local/share/ca-certificates"));
    assert_eq!(anchors, ["own.crt"]);
    let names = names_in(&case.path("merged/etc/ssl/certs"));
    assert!(
        !names
            .iter()
            .any(|it| it.starts_with("runtier") || it == "ISRG_Root_X1.pem")
    );
}

fn users_and_operators_roots_both_count(case: &Case) {
    let world = World::new(case);
    let (own, bundle) = (another_root(case), world.untrusting("trusted", IDLE));
    fs::copy(&own, case.path("merged/own.pem")).unwrap();
    fs::copy(&own, case.path("merged/later.pem")).unwrap();
    let container = bundle.push("/process/env", "PIP_CERT=/own.pem").start();
    let line = read(&own).lines().nth(1).unwrap().to_owned();
    let script = format!(
        "set -e; grep -qF '{line}' $PIP_CERT; echo $PIP_CERT; mkdir -p /none
        curl -sS --capath /none --cacert $PIP_CERT https://api.example.test https://other.example.test
        curl -sS --capath /none --cacert $REQUESTS_CA_BUNDLE https://other.example.test"
    );
    let others = "hello from other.example.test\n".repeat(2);
    assert_eq!(
        container.exec(&script).succeeds(),
        format!("/own.pem\n{HELLO}{others}")
    );
    let exec = [
        "exec",
        "--env",
        "PIP_CERT=/later.pem",
        &container.id,
        "sh",
        "-c",
        &script,
    ];
    assert!(
        case.runtime(&exec)
            .succeeds()
            .ends_with(&format!("{HELLO}{others}"))
    );
    assert_eq!(read(&case.path("merged/own.pem")), read(&own));

    // A key beside the operator's root stays outside.
    let key = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n";
    fs::write(&world.internet.roots, read(&world.internet.roots) + key).unwrap();
    apply(case, &container.id, "trusted").succeeds();
    container
        .exec("! grep -rs PRIVATE $PIP_CERT $SSL_CERT_FILE /etc/ssl/certs")
        .succeeds();
}

fn another_root(case: &Case) -> String {
    let made = rcgen::generate_simple_self_signed(["own.test".to_owned()]).unwrap();
    case.file("own.pem", &crate::harness::pem(made.cert.der()))
}
