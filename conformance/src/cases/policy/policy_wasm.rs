//! A component's sockets and `wasi:http` are the container's.

use super::{TOKEN, World, assert_recorded};
use crate::cases::wasm::scratch;
use crate::harness::{Case, json, lines};

cases![component_is_held_to_the_policy_and_uses_its_secret];

/// Their places in `wasi:http`'s `error-code`.
const NO_NAME: &str = "http error 1";
const BAD_CERTIFICATE: &str = "http error 13";

fn component_is_held_to_the_policy_and_uses_its_secret(case: &Case) {
    let world = World::new(case);
    let run = |policy, words: &str| {
        let words: Vec<_> = words.split_whitespace().collect();
        let bundle = world.place(scratch(case, "client.wasm", &words), policy);
        (lines(&bundle.run().succeeds()), bundle.id)
    };
    let (said, id) = run(
        "trusted",
        "https api.example.test /secret?x=1  https api.example.test /large  http api.example.test /clear
        https denied.example.test /  tcp other.example.test 5432  tcp 192.0.2.54 5432",
    );
    let hello = "200 hello from api.example.test (28)";
    assert!(said[1].ends_with("(4194304)"), "{said:?}");
    assert_eq!(
        [&said[..1], &said[2..]].concat(),
        [hello, hello, NO_NAME, "banner (7)", "no connection"]
    );
    let requests = world.internet.requests.entries();
    let has_token =
        |path| (requests.iter().find(|it| it.contains(path))).map(|it| it.contains(TOKEN));
    assert_eq!(
        ["GET /secret?x=1 ", "/clear"].map(has_token),
        [Some(true), Some(false)]
    );
    let used = json!({"event": "secret", "env": "API_TOKEN", "host": "api.example.test"});
    assert_recorded(case, &id, &[used]);

    // Its image has no roots, and the servers' is not a public one.
    let (said, id) = run("agent", "https api.example.test /");
    assert_eq!(said, [BAD_CERTIFICATE]);
    let args = ["/client.wasm", "https", "api.example.test", "/"];
    assert_recorded(case, &id, &[json!({"event": "process", "args": args})]);
}
