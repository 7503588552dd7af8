//! Real servers and a real proxy in the case's [`Internet`](crate::harness::Internet), from Debian's packages.

use std::process::Command;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;

use super::World;
use crate::cases::workloads::overlay;
use crate::harness::{Bundle, Launch, Process, lab, pem};

const GRPC: &str = include_str!("../programs/policy_grpc.py");
const WITH_GRPC: [&str; 2] = ["PYTHONPATH=/opt/python", "LD_LIBRARY_PATH=/opt/lib"];
pub const PROXY_PASSWORD: &str = "proxy-password-51d2";

pub struct Peers<'a> {
    world: &'a World<'a>,
    root: String,
    /// A file with the authority that signed their certificate.
    pub roots: String,
}

/// It has a line of output for each request, and ends when it is dropped.
pub struct Peer(Process);

impl<'a> Peers<'a> {
    pub fn new(world: &'a World<'a>) -> Self {
        let case = world.case;
        let root = overlay(case, &variable("RUNTIER_DEBIAN_ROOT"));
        let write =
            |path: &str, text: &str| std::fs::write(format!("{root}/{path}"), text).unwrap();
        case.mount(&[
            "--bind",
            &variable("RUNTIER_POLICY_PEERS"),
            &format!("{root}/opt"),
        ]);
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        (parameters.distinguished_name).push(DnType::CommonName, "the peers' authority");
        let authority =
            CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap();
        let (key, names) = (KeyPair::generate().unwrap(), ["*.example.test".to_owned()]);
        let certificate = CertificateParams::new(names)
            .unwrap()
            .signed_by(&key, &authority);
        write("srv/cert.pem", &pem(certificate.unwrap().der()));
        write(
            "srv/key.pem",
            &pem(key.serialized_der()).replace("CERTIFICATE", "PRIVATE KEY"),
        );
        write(
            "srv/servers.js",
            include_str!("../programs/policy_servers.js"),
        );
        write("srv/rpc.py", GRPC);
        // The resolvers never answer for dead.example.test, so only the proxy can find it.
        write(
            "etc/hosts",
            "192.0.2.10 api.example.test dead.example.test\n192.0.2.11 other.example.test\n",
        );
        write(
            "srv/proxy.conf",
            &format!(
                "Port 3128\nListen 192.0.2.54\nLogLevel Info\nBasicAuth gateway {PROXY_PASSWORD}\n"
            ),
        );
        let roots = case.file("peers.pem", &pem(authority.der()));
        Self { world, root, roots }
    }

    /// With the repositories /git/app.git and /git/scratch.git.
    pub fn web(&self) -> Peer {
        let script = "set -e; cd /srv; git init -qb main work; echo hello >work/README; git -C work add .
            git -C work -c user.name=a -c user.email=a@example.test commit -qm first
            git clone -q --bare work git/app.git; git init -q --bare git/scratch.git; exec node servers.js";
        self.start(script, "ready")
    }

    pub fn grpc(&self) -> Peer {
        self.start("exec python3 /srv/rpc.py serve", "ready")
    }

    /// At 192.0.2.54:3128.
    pub fn proxy(&self) -> Peer {
        self.start(
            "exec /opt/tinyproxy -d -c /srv/proxy.conf",
            "Accepting connections",
        )
    }

    /// Debian as it comes, with the gRPC client in /rpc.py.
    pub fn client(&self, policy: &str, script: &str) -> Bundle<'a> {
        let bundle = (self.world.untrusting(policy, script))
            .bind(&variable("RUNTIER_POLICY_PEERS"), "/opt", "ro")
            .bind(&self.world.case.file("rpc.py", GRPC), "/rpc.py", "ro");
        (WITH_GRPC.into_iter()).fold(bundle, |bundle, it| bundle.push("/process/env", it))
    }

    fn start(&self, script: &str, ready: &str) -> Peer {
        let mut command = Command::new(lab("busybox/bin/busybox"));
        command.args(["chroot", &self.root, "/usr/bin/env", "-i", "PATH=/usr/bin"]);
        command.args(WITH_GRPC).args(["sh", "-c", script]);
        let peer = Peer(self.world.internet.enter(|| command.launch()));
        peer.0.wait_for(ready);
        peer
    }
}

impl Peer {
    /// All that it has printed, once `last` is among it.
    pub fn output_up_to(&self, last: &str) -> String {
        self.0.wait_for(last);
        self.0.stdout.so_far()
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        self.0.signal(Signal::KILL);
    }
}

fn variable(name: &str) -> String {
    std::env::var(name).expect("set by conformance/suite")
}
