//! The gateway under clients and servers that do not behave, and when it is killed.

use rustix::process::{Pid, Signal, kill_process};

use super::{ALLOW, World, apply, assert_recorded, gateway_of, policy};
use crate::harness::{Case, IDLE, Launch, json, lines, wait_until};

cases![
    killed_gateway_resets_streams_and_comes_back,
    name_that_the_gateway_cannot_see_reaches_nothing,
    close_reaches_the_server_and_a_half_close_gets_its_answers,
    dead_zone_and_dead_address_hold_nothing_up,
];

fn killed_gateway_resets_streams_and_comes_back(case: &Case) {
    let world = World::new(case);
    let container = world.probing("trusted", IDLE).start();
    container
        .exec("getent hosts api.example.test; getent ahostsv4 api.example.test")
        .succeeds();
    let probe = ["python3", "-S", "/probes.py", "stream_until_its_end"];
    let stream = case
        .command(&[&["exec", &container.id], &probe[..]].concat())
        .launch();
    stream.wait_for("streaming\n");
    // The new one goes on with the files as they were, and with the addresses that were given out.
    policy(case, "trusted", "");
    super::secret(case, "token", "another");
    let signal = |signal| kill_process(Pid::from_raw(gateway_of(&container)).unwrap(), signal);
    signal(Signal::KILL).unwrap();
    assert_eq!(stream.finish().succeeds(), "streaming\nreset\n");
    let call = "curl -sS --resolve api.example.test:443:192.0.2.10 -H \"X-Api-Key: $API_TOKEN\" https://api.example.test";
    container.exec(call).succeeds();
    assert!(world.internet.requests.has(super::TOKEN));
    let death = json!({"event": "gateway-death", "cause": "signal 9"});
    assert_recorded(case, &container.id, &[death]);

    // A lockdown does not depend on it.
    signal(Signal::STOP).unwrap();
    apply(case, &container.id, "offline").succeeds();
    container.exec(&format!("! {call}")).succeeds();
    case.runtime(&["audit", "--verify", &container.id])
        .succeeds();
}

fn name_that_the_gateway_cannot_see_reaches_nothing(case: &Case) {
    let world = World::new(case);
    let bundle = world.probing("agent", "python3 -S /probes.py greetings");
    let expected = "named: answered\nunnamed: refused\nencrypted: refused\nslow and named: answered
        slow tls: refused\nslow http: refused\nloose http: refused";
    assert_eq!(lines(&bundle.run().succeeds()), lines(expected));
    assert!(!world.internet.requests.has("denied"));
    let reason = json!({"reason": "its encrypted hello could hide another name"});
    assert_recorded(case, &bundle.id, &[reason]);

    let rules = format!("[egress]\nallow = {ALLOW}\n[tls]\nallow_encrypted_hello = true");
    policy(case, "agent", &rules);
    let expected = expected.replace("encrypted: refused", "encrypted: answered");
    assert_eq!(lines(&bundle.run().succeeds()), lines(&expected));
}

fn close_reaches_the_server_and_a_half_close_gets_its_answers(case: &Case) {
    let world = World::new(case);
    let script = format!("python3 -S /probes.py half_close abandon; {IDLE}");
    let container = world.probing("agent", &script).start();
    assert_eq!(container.stdio.stdout.so_far(), "2\nleft\nready\n");
    wait_until("the server sees the close", || {
        world.internet.requests.has("the client has closed")
    });
}

fn dead_zone_and_dead_address_hold_nothing_up(case: &Case) {
    let world = World::new(case);
    // The IPv6 address of the first is unreachable, and that of the second swallows packets.
    let script = "for name in unreachable swallowed; do
            getent ahostsv4 $name.packages.example.test >/dev/null; curl -6 -sS https://$name.packages.example.test
        done
        python3 -S /probes.py lookup_beside_a_dead_zone";
    crate::harness::ip("route add blackhole 2001:db8:2::/48");
    let bundle = world.probing("agent", script);
    let expected =
        "hello from unreachable.packages.example.test\nhello from swallowed.packages.example.test
        1 answer, before any failure";
    assert_eq!(lines(&bundle.run().succeeds()), lines(expected));
    // The last of them was still waiting when the sandbox ended.
    let expected = [
        json!({"destination": "192.0.2.10:443", "name": "swallowed.packages.example.test"}),
        json!({"event": "dns", "name": "dead299.packages.example.test"}),
    ];
    assert_recorded(case, &bundle.id, &expected);
}
