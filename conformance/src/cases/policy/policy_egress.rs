//! What gets out under a policy, and what still gets in.

use std::io::{Read, Write};
use std::net::{TcpStream, UdpSocket};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::{POLICY, World, apply, assert_recorded, policy, records, supervisor_of};
use crate::cases::pods::{member, sandbox};
use crate::differences::{datagrams_fail_when_denied, reaches_all_of_the_namespaces_loopback};
use crate::harness::{
    Case, IDLE, Journal, Launch, Network, exit_code_of, http_get, json, lines, serve_dns,
    wait_until,
};

cases![
    programs_reach_what_is_allowed_and_nothing_else,
    empty_list_denies_all_but_replies_on_interfaces_that_come_later,
    switch_closes_connections_and_a_bad_policy_changes_nothing,
    embedded_resolver_is_held_to_the_policy,
    pod_has_one_policy_and_nothing_gets_out_without_its_gateway,
];

/// Each probe, with how it goes under the policy `agent`.
const OUTCOMES: &str = "address before any lookup: 'refused'
    tls: 'hello from api.example.test'
    tls on ipv6: 'hello from api.example.test'
    wildcard: 'hello from a.packages.example.test'
    http: 'hello from api.example.test'
    range: 'banner\\nlast words'
    server first by name: b'banner\\n'
    many addresses: 80
    other name: 'unknown'
    other port: 'refused'
    other address: 'refused'
    other address on ipv6: 'refused'
    other server name: 'failed'
    allowed name at another's address: 'failed'
    no server name: 'failed'
    other host: 'failed'
    other host later: 403
    no greeting: 'failed'
    private address: 'unknown'
    loopback address: 'unknown'
    udp: 'failed'
    udp on ipv6: 'failed'
    answer to a forged caller: 'failed'
    ping: 'failed'
    ping on ipv6: 'failed'
    other resolver: (3, 0)
    other resolver by tcp: (3, 0)
    other resolver for an allowed name: (0, 1)
    nul in a name: (3, 0)
    dot in a label: (3, 0)";

fn programs_reach_what_is_allowed_and_nothing_else(case: &Case) {
    let world = World::new(case);
    let mut probes = include_str!("../programs/egress_probes.py").to_owned();
    let mut outcomes = OUTCOMES.to_owned();
    if !datagrams_fail_when_denied(case.subject) {
        probes = probes.replace("DATAGRAM_SECONDS = 100", "DATAGRAM_SECONDS = 1");
        let (streams, datagrams) = OUTCOMES.split_at(OUTCOMES.find("udp:").unwrap());
        outcomes = streams.to_owned() + &datagrams.replace("'failed'", "'timed out'");
        outcomes = outcomes.replace("caller: 'timed out'", "caller: 'failed'");
    }
    let probes = case.file("probes.py", &probes);
    let script = "python3 -S /probes.py
        curl -sS https://api.example.test; curl -s https://denied.example.test; echo $?
        curl -sS https://api.example.test/large | wc -c
        git ls-remote --heads https://a.packages.example.test/repo | cut -f2
        git ls-remote https://denied.example.test/repo 2>/dev/null; echo $?";
    let bundle = (world
        .debian("agent", script)
        .bind(&probes, "/probes.py", "ro"))
    .set("/linux/sysctl/net.ipv4.ping_group_range", "0 0");
    let clients = "hello from api.example.test\n6\n4194304\nrefs/heads/main\n128";
    assert_eq!(
        lines(&bundle.run().succeeds()),
        lines(&format!("{outcomes}\n{clients}"))
    );

    world.assert_reached_only(&[
        "tcp 192.0.2.10 443",
        "tcp 2001:db8::10 443",
        "tcp 192.0.2.10 80",
        "tcp 192.0.2.10 5432",
        "tcp 192.0.2.11 5432",
    ]);
    let (queries, requests) = (&world.internet.queries, &world.internet.requests);
    assert!(!queries.has("denied") && !queries.has("leak") && !queries.has("192.0.2.54"));
    assert!(!requests.has("denied") && !requests.has("other"));
    let connection = |decision: &str, protocol: &str, to: &str| json!({"event": "connection", "decision": decision, "protocol": protocol, "destination": to});
    let expected = [
        connection("allowed", "tcp", "[2001:db8::10]:443"),
        connection("denied", "tcp", "10.9.0.10:80"),
        connection("denied", "udp", "192.0.2.10:7"),
        connection("denied", "icmp", "2001:db8::10"),
        json!({"event": "connection", "decision": "denied", "name": "denied.example.test"}),
        json!({"event": "dns", "decision": "allowed", "name": "api.example.test", "addresses": ["192.0.2.10"]}),
        json!({"event": "dns", "decision": "denied", "name": "leak\\x00.packages.example.test"}),
    ];
    assert_recorded(case, &bundle.id, &expected);

    // The same probes get out once the denial has gone, so it is the policy that stopped them.
    let open = bundle
        .without(POLICY)
        .script("python3 -S /probes.py")
        .run()
        .succeeds();
    assert!(
        open.contains("other port: 'connected'") && !open.contains("'unknown'"),
        "{open}"
    );
    let reached = world.internet.reached();
    for arrival in ["udp 2001:db8::10 7", "icmp 192.0.2.10", "udp 192.0.2.54 53"] {
        assert!(reached.contains(arrival), "{arrival} is not in {reached:?}");
    }
}

fn empty_list_denies_all_but_replies_on_interfaces_that_come_later(case: &Case) {
    let world = World::new(case);
    policy(case, "empty", "[egress]\nallow = []");
    let script = format!(
        "nc 192.0.2.10 5432 2>&1 | grep -o refused; nc 2001:db8::10 5432 2>&1 | grep -o refused
        nslookup -type=a api.example.test 192.0.2.53 | grep -o NXDOMAIN
        echo page >/page; httpd -h / -p 8080; wget -qO- 10.1.0.2:8080/page
        probe echo-datagrams & {IDLE}"
    );
    // Docker 28 adds the interface between `create` and `start`.
    let container = case.shell(&script).set(POLICY, "empty").create();
    let network = Network::of(container.pid);
    world.internet.connect(&network, 1);
    container.start();
    container.stdio.wait_for("ready\n");
    let said = container.stdio.stdout.so_far();
    assert_eq!(said, "refused\nrefused\nNXDOMAIN\npage\nready\n");

    network.plug(2);
    // An exec waits for a guest to have the interface.
    container.exec("! nc 10.2.0.1 9 2>/dev/null").succeeds();
    for address in ["10.1.0.2:8080", "[fd00:1::2]:8080", "10.2.0.2:8080"] {
        assert_eq!(http_get(address, "/page"), b"page\n");
    }
    assert_eq!(
        network.enter(|| http_get("127.0.0.1:8080", "/page")),
        b"page\n"
    );
    case.busybox(&["ping", "-c", "1", "-W", "100", "10.1.0.2"]);
    let client = UdpSocket::bind("0.0.0.0:0").unwrap();
    client
        .set_read_timeout(Some(Duration::from_secs(1)))
        .unwrap();
    wait_until("a datagram is answered", || {
        client.send_to(b"there", "10.1.0.2:7007").unwrap();
        client.recv(&mut [0; 9]).is_ok_and(|length| length == 5)
    });
    world.assert_reached_only(&[]);
    assert_eq!(world.internet.queries.entries(), [""; 0]);
    let refused = json!({"decision": "denied", "destination": "10.2.0.1:9"});
    assert_recorded(case, &container.id, &[refused]);
}

fn switch_closes_connections_and_a_bad_policy_changes_nothing(case: &Case) {
    let world = World::new(case);
    policy(case, "locked", "[egress]\nallow = ['192.0.2.10:5432']");
    let container = world.shell("agent", IDLE).start();
    let talk = |to: &str| {
        let line = case
            .command(&["exec", &container.id, "nc", to, "5432"])
            .launch();
        line.wait_for("banner\n");
        line
    };
    let (mut kept, mut closed) = (talk("192.0.2.10"), talk("other.example.test"));

    let file = policy(case, "agent", "[egress]\nalow = ['*:*']");
    let cause = format!("{file}: line 3: unknown field `alow`");
    apply(case, &container.id, "agent").fails_naming(&[&cause]);
    apply(case, &container.id, "absent").fails_naming(&["absent.toml: no such file"]);
    closed.send("still open\n");
    closed.wait_for("still open\n");
    let fetch = "wget -qO- http://api.example.test";
    container
        .exec(&format!("{fetch} && ! nc 10.9.0.10 5432"))
        .succeeds();

    apply(case, &container.id, "locked").succeeds();
    closed.exit_code();
    kept.send("goes on\n");
    kept.wait_for("goes on\n");
    container
        .exec(&format!(
            "! {fetch} && nc 192.0.2.11 5432 2>&1 | grep refused"
        ))
        .succeeds();
    apply(case, &container.id, "offline").succeeds();
    kept.exit_code();
    let expected = [
        json!({"event": "policy", "policy": "locked"}),
        json!({"reason": "the new policy closed it", "name": "other.example.test"}),
    ];
    assert_recorded(case, &container.id, &expected);
}

fn embedded_resolver_is_held_to_the_policy(case: &Case) {
    let world = World::new(case);
    let embedded = Journal::default();
    world.network.enter(|| {
        serve_dns("127.0.0.11:53", &embedded);
        serve_dns("127.0.0.11:4053", &embedded);
    });
    let rules = "allow = ['private:5432', '10.9.0.0/24:5432']\nresolvers = ['127.0.0.11']";
    policy(case, "siblings", &format!("[egress]\n{rules}"));
    // Docker's real port is a random one.
    let script = "for port in 53 4053; do nslookup -type=a leak.test 127.0.0.11:$port | grep -o NXDOMAIN; done
        nc private 5432 </dev/null";
    let bundle = world.shell("siblings", script);
    let settings = case.file("docker.conf", "nameserver 127.0.0.11\n");
    let said = bundle
        .bind(&settings, "/etc/resolv.conf", "ro")
        .run()
        .succeeds();
    let ports = 1 + usize::from(reaches_all_of_the_namespaces_loopback(case.subject));
    assert_eq!(said, "NXDOMAIN\n".repeat(ports) + "banner\n");
    assert!(embedded.has("private") && !embedded.has("leak"));
    assert_eq!(world.internet.queries.entries(), [""; 0]);
}

fn pod_has_one_policy_and_nothing_gets_out_without_its_gateway(case: &Case) {
    let world = World::new(case);
    let pod = world.place(sandbox(case), "trusted").start();
    // It names neither a policy nor a tier.
    let server = member(
        case,
        &pod,
        &format!("echo $API_TOKEN >/page; httpd -h / -p 8080; {IDLE}"),
    );
    let server = server.without("/annotations/io.runtier.tier").start();
    assert_eq!(server.state()["tier"], case.subject.name());
    let script =
        "[ $(wget -qO- 127.0.0.1:8080/page) = $API_TOKEN ] && ! nc 192.0.2.11 5432 2>/dev/null &&
        nc 192.0.2.10 5432 </dev/null";
    let client = member(case, &pod, script).set(POLICY, "trusted");
    assert_eq!(client.run().succeeds(), "banner\n");
    assert_recorded(
        case,
        &client.id,
        &[json!({"event": "create", "policy": "trusted", "network": pod.id})],
    );
    (client.set(POLICY, "agent").run()).fails_naming(&["has trusted"]);

    let mut inbound = TcpStream::connect("10.0.0.2:8080").unwrap();
    let gateway = supervisor_of(&pod);
    kill_process(Pid::from_raw(gateway).unwrap(), Signal::KILL).unwrap();
    assert_eq!(exit_code_of(gateway), 137);
    wait_until("the worker has left too", || {
        records(case, &pod.id)
            .iter()
            .any(|it| it["event"] == "gateway-death")
    });
    let before = world.internet.queries.entries();
    let script = "for to in 192.0.2.10 192.0.2.11; do nc $to 5432 2>&1 | grep -o refused; done
        ! nslookup -timeout=1 -retry=1 -type=a api.example.test 192.0.2.53 >/dev/null 2>&1";
    assert_eq!(server.exec(script).succeeds(), "refused\nrefused\n");
    assert_eq!(world.internet.queries.entries(), before);
    world.assert_reached_only(&["tcp 192.0.2.10 5432"]);
    inbound.write_all(b"GET /page HTTP/1.0\r\n\r\n").unwrap();
    assert!(inbound.read(&mut [0; 9]).unwrap() > 0);
    member(case, &pod, "true")
        .run()
        .fails_naming(&["gateway has stopped"]);
    apply(case, &pod.id, "trusted").succeeds();
    assert_eq!(
        server.exec("nc 192.0.2.10 5432 </dev/null").succeeds(),
        "banner\n"
    );

    // The denial stays for as long as any container is there.
    let connects = || {
        world
            .network
            .enter(|| TcpStream::connect("192.0.2.11:5432").is_ok())
    };
    drop(pod);
    assert!(!connects());
    drop(server);
    assert!(connects());
}
