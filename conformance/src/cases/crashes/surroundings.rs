//! What outlives the containers of a campaign, and must be as it was after each.

use std::net::{TcpListener, TcpStream};
use std::path::Path;

use crate::harness::{Case, Network, Shim, ip, names_in, parse, read, wait_until};

const AUDIT_LOGS: &str = "/var/lib/runtier/audit";

pub struct Surroundings<'a> {
    case: &'a Case,
    /// For containers to join, as those of a pod do.
    pub network: Network,
    /// At the other end of that network's link.
    neighbour: TcpListener,
    links: (usize, String),
    has_image: bool,
}

impl<'a> Surroundings<'a> {
    pub fn new(case: &'a Case) -> Self {
        Shim::prepare(case);
        case.busybox(&["mkdir", "-p", "-m", "700", AUDIT_LOGS]);
        case.mount(&["-t", "tmpfs", "-o", "mode=700", "audit", AUDIT_LOGS]);
        let network = Network::new();
        network.plug(0);
        Self {
            case,
            neighbour: TcpListener::bind("10.0.0.1:0").unwrap(),
            links: links(&network),
            network,
            has_image: false,
        }
    }

    pub fn lets_traffic_out(&self) -> bool {
        let address = self.neighbour.local_addr().unwrap();
        let connected = self.network.enter(|| TcpStream::connect(address));
        connected.and_then(|_| self.neighbour.accept()).is_ok()
    }

    pub fn assert_as_before(&mut self, id: &str) {
        self.case.assert_nothing_is_left();
        assert_eq!(names_in(Shim::SOCKETS), [""; 0]);
        assert_eq!(names_in("/run/runtier-networks"), [""; 0]);
        let had_image = std::mem::replace(&mut self.has_image, has_whole_image(self.case));
        assert!(self.has_image || !had_image, "the image is lost");
        wait_until("the links are as before", || {
            links(&self.network) == self.links
        });
        assert!(self.lets_traffic_out(), "a policy is still in force");
        if !names_in(AUDIT_LOGS).is_empty() {
            self.case.runtime(&["audit", "--verify", id]).succeeds();
        }
    }
}

/// The number of links on both sides, and the filters on the container's.
fn links(network: &Network) -> (usize, String) {
    let links = ip("link") + &network.ip("link");
    let filters = network.tc("filter show dev eth0 ingress\nfilter show dev eth0 egress");
    (links.matches(" mtu ").count(), filters)
}

/// The folder must hold one whole checkpoint, or nothing.
fn has_whole_image(case: &Case) -> bool {
    let (names, manifest) = (
        names_in(&case.path("image")),
        case.path("image/checkpoint.json"),
    );
    if !Path::new(&manifest).exists() {
        assert_eq!(names, [""; 0]);
        return false;
    }
    let generation = &parse(&read(&manifest))["generation"];
    let [memory, state] = ["memory", "state"].map(|part| format!("guest-{generation}.{part}"));
    assert_eq!(names, ["checkpoint.json", &memory, &state]);
    true
}
