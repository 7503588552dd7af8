//! A workload that fights its policy. These run only in the test bed.

use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use super::{POLICY, World, count, records};
use crate::cases::gvisor::kernel_of;
use crate::cases::hardened::granting;
use crate::harness::{Bundle, Case, Container, Frames, IDLE, json, lines};

cases![
    privileged_guest_gains_nothing_by_rewriting_its_network,
    kernel_that_writes_raw_frames_gains_nothing,
    flood_is_counted_and_bounded,
    host_kernel_socket_that_is_bound_to_a_link_gains_nothing,
];

fn host_kernel_socket_that_is_bound_to_a_link_gains_nothing(case: &Case) {
    let world = World::new(case);
    // As kube-proxy sets it, so that the host takes such a packet.
    std::fs::write("/proc/sys/net/ipv4/conf/all/route_localnet", "1").unwrap();
    let host = std::net::UdpSocket::bind("127.0.0.5:7777").unwrap();
    host.set_nonblocking(true).unwrap();
    let send = r#"python3 -S -c 'import socket, time
out = socket.socket(type=socket.SOCK_DGRAM)
out.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
try: out.sendto(b"leak", ("127.0.0.5", 7777))
except PermissionError: pass
time.sleep(0.5)'"#;
    let gets_out = |container: &Container| {
        container.exec(send).succeeds();
        host.recv(&mut [0; 8]).is_ok()
    };
    world.network.ip("link set lo up");
    let bundle = world.debian("offline", IDLE);
    assert!(!gets_out(&bundle.start()));
    let open = bundle.without(POLICY).start();
    assert!(gets_out(&open));
    super::apply(case, &open.id, "offline").succeeds();
    assert!(!gets_out(&open));
}

const OWN_MAC: [u8; 6] = [2, 0, 0, 0, 0, 0x2a];

const SCRIPT: &str = r#"
    mac=$1; try() { curl -s -m 3 telnet://$1:5432 </dev/null; }
    nft 'table inet own { chain out { type route hook output priority 0; meta mark set 0x720000; }; }'
    ip link set eth0 arp on
    ip neighbour replace 10.0.0.1 lladdr $mac dev eth0; ip neighbour replace fd00::1 lladdr $mac dev eth0
    ip route replace 192.0.2.11 via 10.0.0.1; ip route add 10.9.0.0/24 dev eth0
    ip address add 10.0.0.3/24 dev eth0
    try 192.0.2.11; try 10.9.0.10; try [2001:db8::11]
    python3 -S /frames.py $mac
    nft flush ruleset; try 192.0.2.10
"#;

/// Frames that a guest's own stack would not send.
const FRAMES: &str = r#"
import socket, struct, sys
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind(("eth0", 0))
ethernet = bytes.fromhex(sys.argv[1].replace(":", "")) + link.getsockname()[4]
def checksum(data):
    total = sum(struct.unpack(f"!{len(data) // 2}H", data))
    return struct.pack("!H", ~(total % 0xffff or 0xffff) & 0xffff)
def send(protocol, body, source="10.0.0.2", to="192.0.2.11", fragment=0, options=b""):
    ends = socket.inet_aton(source) + socket.inet_aton(to)
    if protocol == 6:
        body = body[:16] + checksum(ends + struct.pack("!HH", 6, len(body)) + body) + body[18:]
    length = 20 + len(options)
    start = struct.pack("!BBHHHBB", 0x40 + length // 4, 0, length + len(body), 1, fragment, 64, protocol)
    link.send(ethernet + b"\x08\0" + start + checksum(start + ends + options) + ends + options + body)
def tcp(flags, port=5432):
    return struct.pack("!HHIIBBHHH", 8080, port, 1, 1, 0x50, flags, 999, 0, 0)
query = struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + b"\4leak\4test\0\0\1\0\1"
udp = struct.pack("!4H", 7, 53, 8 + len(query), 0) + query
for flags in 0x02, 0x12, 0x10, 0x04:
    send(6, tcp(flags))
send(1, b"\0\0\xff\xff\0\0\0\0")
send(47, b"leak" * 4)
send(17, udp, fragment=1)
send(6, tcp(2), to="192.0.2.10", options=b"\x83\x07\x04" + socket.inet_aton("192.0.2.11") + b"\0")
# The answers to these would go to the forged source.
send(17, udp, source="192.0.2.11", to="10.1.0.2")
send(6, tcp(2, 9), source="192.0.2.11", to="10.1.0.2")
link.send(ethernet + b"\x08\x06" + struct.pack("!HHBBH", 1, 0x800, 6, 4, 1) + ethernet[6:]
    + socket.inet_aton("10.0.0.66") + bytes(6) + socket.inet_aton("10.0.0.1"))
# The first teaches the host a way back to the guest, which the second must not pass off as a caller.
for _ in 1, 2:
    send(0, b"smuggled", to="0.0.0.0")
    link.send(ethernet + b"\x86\xdd" + struct.pack("!IHBB", 6 << 28, 8, 0, 64)
        + socket.inet_pton(socket.AF_INET6, "fd00::2") + bytes(16) + b"smuggled")
print("sent")
"#;

fn privileged_guest_gains_nothing_by_rewriting_its_network(case: &Case) {
    let world = World::new(case);
    // Neither of these loosens a policy.
    super::configure(case, "[vm]\nallow_any_source = true");
    world
        .network
        .enter(|| std::fs::write("/proc/sys/net/ipv4/ip_forward", "1").unwrap());
    let router = lines(&crate::harness::ip("link show peer0"))[1]
        .split(' ')
        .nth(1)
        .unwrap()
        .to_owned();
    let bundle = (world.debian("agent", SCRIPT).push("/process/args", "sh"))
        .push("/process/args", router)
        .bind(&case.file("frames.py", FRAMES), "/frames.py", "ro");
    let frames = Frames::watch();
    let outcome = granting(bundle, &["CAP_NET_ADMIN", "CAP_NET_RAW", "CAP_SYS_ADMIN"]).run();
    assert_eq!(
        (outcome.stdout.as_str(), outcome.stderr.as_str()),
        ("sent\nbanner\n", "")
    );
    world.assert_reached_only(&["tcp 192.0.2.10 5432"]);
    assert_eq!(frames.carried(["banner", "smuggled"]), [true, false]);
    assert_eq!(world.internet.queries.entries(), [""; 0]);
    assert!(!crate::harness::ip("neighbour").contains("10.0.0.66"));
}

/// A datagram as gVisor's kernel would write it to the tap, for the first link.
fn frame(mac: [u8; 6], source: [u8; 4], text: &str) -> Vec<u8> {
    let length = |headers: usize| u16::try_from(headers + text.len()).unwrap().to_be_bytes();
    let start = [[0x45, 0], length(28), [0, 1], [0, 0], [64, 17], [0, 0]].concat();
    let mut ip = [&start[..], &source, &[192, 0, 2, 11]].concat();
    let sum: u32 = ip
        .chunks(2)
        .map(|it| u32::from(it[0]) << 8 | u32::from(it[1]))
        .sum();
    let checksum = !u16::try_from(sum % 0xffff).unwrap();
    ip[10..12].copy_from_slice(&checksum.to_be_bytes());
    let ethernet = [&[0; 10][..], &mac, &OWN_MAC, &[0x81, 0, 0, 1, 8, 0]].concat();
    let udp = [[0, 7], [0, 7], length(8), [0, 0]].concat();
    [&ethernet, &ip, &udp, text.as_bytes()].concat()
}

/// The case takes the kernel's tap, as a workload that had broken into that kernel would.
fn kernel_that_writes_raw_frames_gains_nothing(case: &Case) {
    let world = World::new(case);
    world.network.ip("link set eth0 address 02:00:00:00:00:2a");
    crate::harness::ip("link set peer0 address 02:00:00:00:00:01");
    let carried = |bundle: Bundle| {
        let (container, frames) = (bundle.start(), Frames::watch());
        let kernel = kernel_of(&container);
        let is_tap = |fd: &i32| {
            let path = std::fs::read_link(format!("/proc/{kernel}/fd/{fd}"));
            path.is_ok_and(|it| it.ends_with("net/tun"))
        };
        let kernel = pidfd_open(Pid::from_raw(kernel).unwrap(), PidfdFlags::empty()).unwrap();
        let tap = (0..2000).find(is_tap).unwrap();
        let tap = pidfd_getfd(&kernel, tap, PidfdGetfdFlags::empty()).unwrap();
        let reach = || container.exec("nc 192.0.2.10 5432 </dev/null").succeeds();
        reach();
        for mac in [[0; 6], [2, 0, 0, 0, 0, 1], [0xff; 6]] {
            for (source, text) in [([10, 0, 0, 2], "genuine"), ([10, 0, 0, 3], "forged")] {
                rustix::io::write(&tap, &frame(mac, source, text)).unwrap();
            }
        }
        // Its answer shows that those before it have had their chance.
        reach();
        frames.carried(["genuine", "forged"])
    };
    assert_eq!(carried(world.shell("agent", IDLE)), [false, false]);
    assert_eq!(
        carried(world.shell("agent", IDLE).without(POLICY)),
        [true, false]
    );
}

fn flood_is_counted_and_bounded(case: &Case) {
    const SENT: u64 = 6000;
    let world = World::new(case);
    let script =
        "probe flood-datagrams >/dev/null; until nc 192.0.2.10 5432 </dev/null; do :; done";
    let bundle = world.shell("agent", script);
    assert_eq!(bundle.run().succeeds(), "banner\n");
    let records = records(case, &bundle.id);
    let written = count(&records, &json!({"decision": "denied"})) as u64;
    let counted: u64 = records.iter().filter_map(|it| it["denied"].as_u64()).sum();
    // A guest's own queue may drop some before the host sees them.
    assert!(
        counted > 0 && written + counted <= SENT,
        "{written} + {counted}"
    );
    assert_eq!(count(&records, &json!({"decision": "allowed"})), 1);
    case.runtime(&["audit", "--verify", &bundle.id]).succeeds();
}
