//! The network that an engine sets up around a container.

use std::fs;
use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::thread;

use crate::differences::{
    describes_its_network_like_linux, has_own_kernel, reaches_all_of_the_namespaces_loopback,
};
use crate::harness::{Case, IDLE, Launch, Network, http_get, ip, lines, wait_until};

cases![
    container_has_the_namespaces_addresses_routes_mtu_and_sysctls,
    interfaces_come_and_go_after_create,
    loopback_is_shared_with_the_namespace,
    joined_namespace_is_never_disturbed,
];

/// Many frames, and no two parts alike.
pub(super) fn payload() -> Vec<u8> {
    (0..300_000_u32).flat_map(u32::to_le_bytes).collect()
}

/// Answers every connection with `reply`, and returns the port.
pub(super) fn serve(address: &str, reply: Vec<u8>) -> u16 {
    let listener = TcpListener::bind(address).expect("listen");
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let _ = client.write_all(&reply);
        }
    });
    port
}

fn received_from(address: &str) -> String {
    let mut text = String::new();
    let mut server = TcpStream::connect(address).expect("connect");
    server.read_to_string(&mut text).expect("read");
    text
}

fn container_has_the_namespaces_addresses_routes_mtu_and_sysctls(case: &Case) {
    let network = Network::new();
    network.plug(0);
    ip("link set lo up\naddress add 192.0.2.1/32 dev lo\nlink set peer0 mtu 1400");
    network.ip("link set eth0 mtu 1400 address 02:00:00:00:00:2a
        route add default via 10.0.0.1
        route add default via fd00::1
        route add 198.51.100.0/24 via 10.0.0.7 table 7
        rule add from 10.0.0.2 table 7 priority 77
        neighbour add 10.0.0.7 lladdr 02:00:00:00:00:07 dev eth0");
    network.enter(|| {
        fs::write("/proc/sys/net/core/somaxconn", "777").unwrap();
        fs::write("/proc/sys/net/ipv4/conf/eth0/arp_ignore", "1").unwrap();
    });
    let port = serve("[::]:0", payload());
    let script = format!(
        "set -e; cd /sys/class/net; ls; cat eth0/mtu eth0/address
        cd /proc/sys/net; cat core/somaxconn ipv4/conf/eth0/arp_ignore ipv4/conf/eth0/arp_announce
        ip route; ip route list table 7; ip rule | grep ^77; grep -o 02:00:00:00:00:07 /proc/net/arp
        nc 192.0.2.1 {port} >/v4; nc fd00::1 {port} >/v6; httpd -h / -p 8080; {IDLE}"
    );
    let container = (case.shell(&script).joining("network", &network.path()))
        .set("/linux/sysctl/net.ipv4.conf.eth0.arp_announce", "2")
        .start();
    let expected = [
        "eth0",
        "lo",
        "1400",
        "02:00:00:00:00:2a",
        "777",
        "1",
        "2",
        "default via 10.0.0.1 dev eth0",
        "10.0.0.0/24 dev eth0 scope link src 10.0.0.2",
        "198.51.100.0/24 via 10.0.0.7 dev eth0",
        "77: from 10.0.0.2 lookup 7",
        "02:00:00:00:00:07",
        "ready",
    ];
    assert_eq!(lines(&container.stdio.stdout.so_far()), expected);
    assert!(http_get("10.0.0.2:8080", "/v6") == payload());
    assert!(http_get("[fd00::2]:8080", "/v4") == payload());
    let pings = case.busybox(&["ping", "-c", "2", "-A", "-W", "100", "10.0.0.2"]);
    assert!(pings.contains(" 2 packets received, 0%"), "{pings}");
}

fn interfaces_come_and_go_after_create(case: &Case) {
    let port = serve("0.0.0.0:0", b"hello\n".into());
    let container = case.shell(&format!("nc 10.0.0.1 {port}; {IDLE}")).create();
    let network = Network::of(container.pid);
    network.plug(0);
    container.start();
    container.stdio.wait_for("ready\n");
    assert_eq!(container.stdio.stdout.so_far(), "hello\nready\n");

    // No command tells the runtime of this one.
    container
        .exec("echo served >/page; httpd -h / -p 8080 >/dev/null 2>&1")
        .succeeds();
    network.plug(1);
    wait_until("the new address answers", || {
        TcpStream::connect("10.1.0.2:8080").is_ok()
    });
    assert_eq!(http_get("10.1.0.2:8080", "/page"), b"served\n");

    ip("link delete peer0");
    network.ip("route add default via 10.1.0.1\nlink set eth1 mtu 1300");
    if !describes_its_network_like_linux(case.subject) {
        let script = format!(
            "ip link | grep -o 'eth.:\\|mtu 1300'; ip route | grep -o '^default via [0-9.]*1 '; nc 10.1.0.1 {port}"
        );
        let expected = ["eth1:", "mtu 1300", "default via 10.1.0.1", "hello"];
        return assert_eq!(lines(&container.exec(&script).succeeds()), expected);
    }
    let script = format!("cd /sys/class/net; ls; cat eth1/mtu; ip route; nc 10.1.0.1 {port}");
    let expected = [
        "eth1",
        "lo",
        "1300",
        "default via 10.1.0.1 dev eth1",
        "10.1.0.0/24 dev eth1 scope link src 10.1.0.2",
        "hello",
    ];
    assert_eq!(lines(&container.exec(&script).succeeds()), expected);
}

fn loopback_is_shared_with_the_namespace(case: &Case) {
    let network = Network::new();
    let resolver = network.enter(|| {
        serve("127.0.0.11:53", payload());
        serve("[::1]:54", b"six\n".into());
        UdpSocket::bind("127.0.0.11:53").unwrap()
    });
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = resolver.recv_from(&mut query) {
            // The query itself, marked as a reply that says "no such name".
            query[2..4].copy_from_slice(&[0x81, 0x83]);
            resolver.send_to(&query[..length], client).unwrap();
        }
    });
    let script = format!(
        "nc 127.0.0.11 53 >/got; nc ::1 54; nslookup -type=a peer. 127.0.0.11 | grep -o NXDOMAIN
        nc 127.0.0.1 9 2>&1 | grep -o refused; nslookup -type=a peer. 127.0.0.12 2>&1 | grep -om1 refused
        httpd -h / -p 127.0.0.1:8080; httpd -h / -p [::1]:8081; {IDLE}"
    );
    let container = (case.shell(&script).joining("network", &network.path())).start();
    let said = container.stdio.stdout.so_far();
    let six = "six\n".repeat(reaches_all_of_the_namespaces_loopback(case.subject).into());
    assert_eq!(said, six + "NXDOMAIN\nrefused\nrefused\nready\n");
    network.enter(|| {
        assert!(http_get("127.0.0.1:8080", "/got") == payload());
        assert!(http_get("[::1]:8081", "/got") == payload());
        let closed = TcpStream::connect("127.0.0.1:8081").unwrap_err();
        assert_eq!(closed.kind(), ErrorKind::ConnectionRefused);
    });
}

fn joined_namespace_is_never_disturbed(case: &Case) {
    let network = Network::new();
    network.plug(0);
    let outside = format!("10.0.0.1:{}", serve("0.0.0.0:0", b"outside".into()));
    network.enter(|| serve("0.0.0.0:70", b"neighbour".into()));
    let assert_neighbour_works = || {
        assert_eq!(received_from("10.0.0.2:70"), "neighbour");
        assert_eq!(network.enter(|| received_from(&outside)), "outside");
    };
    let layout = || {
        let queues = network.enter(|| Command::new("tc").arg("qdisc").finish().succeeds());
        queues + &network.ip("route")
    };
    let before = layout();

    let joining = || case.shell(IDLE).joining("network", &network.path());
    let container = joining().start();
    assert_neighbour_works();
    if has_own_kernel(case.subject) {
        let second = joining().command(&["create"]).finish();
        second.fails_naming(&["another guest"]);
        container.exec(&format!("nc {outside}")).succeeds();
    }
    case.busybox(&["kill", "-KILL", &container.pid.to_string()]);
    assert_eq!(container.exit_code(), 137);
    wait_until("closed ports refuse again", || {
        let attempt = TcpStream::connect("10.0.0.2:71");
        attempt.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused)
    });
    assert_neighbour_works();
    drop(container);
    assert_eq!(layout(), before);
}
