//! What a guest may say on its links.

use super::hardened::granting;
use super::workloads::debian;
use crate::harness::{Case, Frames, Launch, Network, ip};

cases![
    guest_speaks_only_from_its_own_addresses,
    advertisement_has_the_guests_own_source_and_target,
];

fn guest_speaks_only_from_its_own_addresses(case: &Case) {
    // A ping that is answered shows that those before it had their chance too.
    let script = "ip address add 10.0.0.3/24 dev eth0; ip address add fd00::3/64 dev eth0
        until ! ip address | grep -q 'fd00::3.*tentative'; do sleep 0.2; done
        ping -c 1 -W 1 -I 10.0.0.3 10.0.0.1; ping -c 1 -W 1 -I fd00::3 fd00::1
        set -e; ping -c 1 -W 100 -I fd00::2 fd00::1; ping -c 1 -W 100 -I 10.0.0.2 10.0.0.1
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
