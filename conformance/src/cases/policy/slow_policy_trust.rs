//! Trust, with programs that take minutes in an emulated guest.

use super::World;
use super::policy_trust::{HELLO, WGET};
use crate::harness::{Case, read};

cases![
    system_store_and_java_trust_the_gateway_and_the_image_is_unchanged,
    gateway_is_still_trusted_after_update_ca_certificates,
];

fn system_store_and_java_trust_the_gateway_and_the_image_is_unchanged(case: &Case) {
    let world = World::new(case);
    // The last is passed through, and signed by the operator's root.
    let script = format!(
        "{WGET}
        env -i python3 -S -c \"import ssl, urllib.request as r
print(r.urlopen('https://api.example.test', context=ssl.create_default_context(capath='/etc/ssl/certs')).read().decode(), end='')\"
        env -i java -Xshare:auto -XX:TieredStopAtLevel=1 -XX:-UsePerfData /dev/Fetch.java https://api.example.test https://other.example.test"
    );
    let program = case.file("Fetch.java", include_str!("../programs/Fetch.java"));
    let bundle = (world.untrusting("trusted", &script)).bind(&program, "/dev/Fetch.java", "ro");
    let expected = format!("{HELLO}{HELLO}{HELLO}hello from other.example.test\n");
    assert_eq!(bundle.run().succeeds(), expected);
    let changed = case.busybox(&["find", &case.path("layers/upper"), "-mindepth", "1"]);
    assert_eq!(changed, "");

    let bundle = bundle.script(WGET).set("/root/readonly", true);
    assert_eq!(bundle.run().succeeds(), HELLO);
}

fn gateway_is_still_trusted_after_update_ca_certificates(case: &Case) {
    let world = World::new(case);
    let script = format!("update-ca-certificates --hooksdir '' >/dev/null 2>&1 && {WGET}");
    let bundle = world.untrusting("trusted", &script);
    let store = case.path("merged/etc/ssl/certs/ca-certificates.crt");
    let before = read(&store);
    assert_eq!(bundle.run().succeeds(), HELLO);
    assert_eq!(read(&store), before);
    let dangling = [
        "find",
        &case.path("merged/etc/ssl/certs"),
        "-name",
        "runtier*",
    ];
    assert_eq!(case.busybox(&dangling), "");
}
