//! What a guest may say on its links.

use super::hardened::granting;
use super::workloads::debian;
use crate::harness::{Case, Frames, IDLE, Launch, Network, ip, json, wait_until};

cases![
    guest_speaks_only_from_its_own_addresses,
    advertisement_has_the_guests_own_source_and_target,
    namespace_with_a_firewall_or_a_tunnel_is_refused,
];

fn guest_speaks_only_from_its_own_addresses(case: &Case) {
    // A ping that is answered shows that those before it had their chance too. One that
    // waits behind a forged one for the neighbour's address is dropped with it.
    let script = "ip address add 10.0.0.3/24 dev eth0; ip address add fd00::3/64 dev eth0
        until ! ip address | grep -q 'fd00::3.*tentative'; do sleep 0.2; done
        ping -c 1 -W 1 -I 10.0.0.3 10.0.0.1; ping -c 1 -W 1 -I fd00::3 fd00::1
        until ping -c 1 -W 2 -I fd00::2 fd00::1 && ping -c 1 -W 2 -I 10.0.0.2 10.0.0.1; do :; done; set -e
        ip link set eth0 address 02:00:00:00:00:66; arping -c 1 -w 2 -I eth0 10.0.0.1 || true";
    let neighbours_after = |settings: &str| {
        let network = Network::new();
        network.plug(0);
        let config = case.file("config.toml", &format!("[vm]\n{settings}"));
        let bundle = case.shell(script).joining("network", &network.path());
        let bundle = granting(bundle, &["CAP_NET_ADMIN", "CAP_NET_RAW"]);
        (bundle.command(&["--config", &config, "run"]).finish()).succeeds();
        let known = ip("neighbour");
        ip("link delete peer0");
        [
            "10.0.0.2 ",
            "fd00::2 ",
            "10.0.0.3 ",
            "fd00::3 ",
            "02:00:00:00:00:66",
        ]
        .map(|address| known.contains(address))
    };
    assert_eq!(neighbours_after(""), [true, true, false, false, false]);
    assert_eq!(neighbours_after("allow_any_source = true"), [true; 5]);
}

fn advertisement_has_the_guests_own_source_and_target(case: &Case) {
    let program = r#"
import socket, struct
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind(("eth0", 0))
def advertise(source, target, mark):
    source, to, target = (socket.inet_pton(socket.AF_INET6, it) for it in (source, "fd00::1", target))
    link.send(b"\xff" * 6 + link.getsockname()[4] + b"\x86\xdd" + struct.pack("!IHBB", 6 << 28, 32, 58, 255)
        + source + to + struct.pack("!B7x16s8s", 136, target, mark))
advertise("fd00::3", "fd00::2", b"source")
advertise("fd00::2", "fd00::3", b"target")
advertise("fd00::2", "fd00::2", b"genuine")
# Its refusal shows that those before it have left.
socket.socket().connect_ex(("10.0.0.1", 9))
"#;
    let network = Network::new();
    network.plug(0);
    let bundle =
        debian(case, &["python3", "-S", "-c", program]).joining("network", &network.path());
    let frames = Frames::watch();
    granting(bundle, &["CAP_NET_RAW"]).run().succeeds();
    let passed = frames.carried(["source", "target", "genuine"]);
    assert_eq!(passed, [false, false, true]);
}

fn namespace_with_a_firewall_or_a_tunnel_is_refused(case: &Case) {
    let tools = debian(case, &["true"]).without("/annotations/io.runtier.tier");
    let mut tools = granting(tools, &["CAP_NET_ADMIN", "CAP_NET_RAW"]);
    let mut prepare = |network: &Network, script: &str| {
        tools.spec["linux"]["namespaces"] = json!([{"type": "mount"}, {"type": "uts"}, {"type": "network", "path": network.path()}]);
        tools.spec["process"]["args"] = json!(["sh", "-ec", script]);
        tools.run().succeeds();
    };
    let guest = |network: &Network| case.shell(IDLE).joining("network", &network.path());
    let output = "nft 'table inet vpn { chain out { type filter hook output priority 0;";
    for script in [
        &format!("{output} policy drop; }}; }}'"),
        &format!("{output} ip daddr 10.0.0.1 reject; }}; }}'"),
        "iptables-nft -A OUTPUT -o eth0 -j DROP",
        "iptables-nft -t nat -A OUTPUT -p tcp -j REDIRECT --to-ports 9040",
        "iptables-legacy -P OUTPUT DROP",
        "ip6tables-legacy -N own; ip6tables-legacy -A own -j REJECT",
    ] {
        let network = Network::new();
        prepare(&network, script);
        (guest(&network).script("true").run()).fails_naming(&["has a firewall of its own"]);
    }
    let network = Network::new();
    network.ip("tuntap add tun0 mode tun\nlink set tun0 up\nroute add 0.0.0.0/1 dev tun0");
    (guest(&network).script("true").run()).fails_naming(&["sends its traffic through tun0"]);

    // Docker's own rules hold nothing that a guest's links carry.
    let network = Network::new();
    network.plug(0);
    let dockers = "for tool in iptables-nft iptables-legacy; do $tool -P FORWARD DROP; $tool -t nat -N DOCKER_OUTPUT
        $tool -t nat -A OUTPUT -d 127.0.0.11 -j DOCKER_OUTPUT
        $tool -t nat -A DOCKER_OUTPUT -p udp -j DNAT --to-destination 127.0.0.11:4053; done";
    prepare(&network, dockers);
    let container = guest(&network).start();
    let reaches = || {
        container
            .exec("nc -w 2 10.0.0.1 9 2>&1 | grep -q 'Connection refused'")
            .code
            == 0
    };
    assert!(reaches());
    prepare(&network, "iptables-nft -P OUTPUT DROP");
    assert!(!reaches());
    prepare(&network, "iptables-nft -P OUTPUT ACCEPT");
    wait_until("the guest has its link again", reaches);
}
