//! Egress policies, secrets and the audit log, against the servers of [`Internet`].

mod peers;
pub mod policy_audit;
pub mod policy_choice;
pub mod policy_clients;
pub mod policy_cut_off;
pub mod policy_egress;
pub mod policy_escapes;
pub mod policy_gateway;
pub mod policy_operator;
pub mod policy_processes;
pub mod policy_replies;
pub mod policy_requests;
pub mod policy_secrets;
pub mod policy_switches;
pub mod policy_trust;
pub mod policy_wasm;
pub mod slow_policy_clients;
pub mod slow_policy_floods;
pub mod slow_policy_trust;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::workloads::debian;
use crate::harness::{Bundle, Case, Container, Internet, Network, Value, json, parse, read};

const POLICY: &str = "/annotations/io.runtier.policy";
const TOKEN: &str = "real-token-7f3a9c51d2e84b60";
const ALLOW: &str = r#"["api.example.test:443", "api.example.test:80", "*.packages.example.test:443",
    "other.example.test:*", "forged.example.test:443", "192.0.2.10:5432"]"#;

/// A host with the policies `agent`, and `trusted`, which also has a secret.
struct World<'a> {
    case: &'a Case,
    internet: Internet,
    network: Network,
}

impl<'a> World<'a> {
    fn new(case: &'a Case) -> Self {
        let internet = Internet::new(case);
        let network = internet.attach(0);
        let world = Self {
            case,
            internet,
            network,
        };
        configure(case, "");
        policy(case, "agent", &format!("[egress]\nallow = {ALLOW}"));
        policy(case, "trusted", &world.with_secret(ALLOW));
        world
    }

    fn with_secret(&self, allow: &str) -> String {
        let file = secret(self.case, "token", format!("{TOKEN}\n"));
        format!(
            "[egress]\nallow = {allow}\n[tls]\nroots = ['{}']
            [[secret]]\nenv = 'API_TOKEN'\nfile = '{file}'
            hosts = ['api.example.test', 'forged.example.test']",
            self.internet.roots
        )
    }

    fn shell(&self, policy: &str, script: &str) -> Bundle<'a> {
        self.place(self.case.shell(script), policy)
    }

    /// Its image trusts the servers' authority.
    fn debian(&self, policy: &str, script: &str) -> Bundle<'a> {
        let bundle = self.untrusting(policy, script);
        self.case.file(
            "merged/etc/ssl/certs/ca-certificates.crt",
            &read(&self.internet.roots),
        );
        bundle
    }

    /// Debian as it comes.
    fn untrusting(&self, policy: &str, script: &str) -> Bundle<'a> {
        self.place(debian(self.case, &["sh", "-c", script]), policy)
    }

    fn probing(&self, policy: &str, script: &str) -> Bundle<'a> {
        let probes = include_str!("../programs/gateway_probes.py");
        let probes = self.case.file("probes.py", probes);
        self.debian(policy, script)
            .bind(&probes, "/probes.py", "ro")
    }

    fn place(&self, bundle: Bundle<'a>, policy: &str) -> Bundle<'a> {
        (bundle.set(POLICY, policy))
            .joining("network", &self.network.path())
            .bind(&self.case.path("resolv.conf"), "/etc/resolv.conf", "ro")
    }

    #[track_caller]
    fn assert_reached_only(&self, allowed: &[&str]) {
        let mut reached = self.internet.reached();
        reached.retain(|arrival| !allowed.contains(&arrival.as_str()));
        assert!(reached.is_empty(), "these got out: {reached:?}");
    }
}

/// Gives the case its own policies and audit logs, and `settings` before them.
pub fn configure(case: &Case, settings: &str) {
    let (policies, audit) = (case.folder("policies"), case.path("audit"));
    case.configure(&format!(
        "{settings}\n[policy]\ndir = '{policies}'\n[audit]\ndir = '{audit}'"
    ));
}

fn policy(case: &Case, name: &str, text: &str) -> String {
    case.file(
        &format!("policies/{name}.toml"),
        &format!("version = 1\n{text}\n"),
    )
}

fn secret(case: &Case, name: &str, contents: impl AsRef<[u8]>) -> String {
    let file = case.file(&format!("secrets/{name}"), "");
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();
    fs::write(&file, contents).unwrap();
    file
}

/// Puts the folder on a small file system of its own.
fn shrink(case: &Case, name: &str) {
    case.mount(&["-t", "tmpfs", "-o", "size=1m", "small", &case.folder(name)]);
}

fn fill(case: &Case, name: &str) -> String {
    let ballast = case.path(&format!("{name}/.ballast"));
    fs::write(&ballast, vec![1; 2 << 20]).unwrap_err();
    ballast
}

fn apply(case: &Case, id: &str, name: &str) -> crate::harness::Outcome {
    case.runtime(&["policy", "apply", id, name])
}

fn records(case: &Case, id: &str) -> Vec<Value> {
    let text = case.runtime(&["audit", "--format", "json", id]).succeeds();
    text.lines().map(parse).collect()
}

/// How many records have all of these fields.
fn count(records: &[Value], fields: &Value) -> usize {
    let fits = |record: &&Value| {
        (fields.as_object().unwrap().iter()).all(|(key, value)| record[key] == *value)
    };
    records.iter().filter(fits).count()
}

#[track_caller]
fn assert_recorded(case: &Case, id: &str, expected: &[Value]) {
    let records = records(case, id);
    for fields in expected {
        assert!(
            count(&records, fields) > 0,
            "no {fields} in {:#}",
            json!(records)
        );
    }
}

/// The worker's parent. The case adopts it when `create` ends.
fn supervisor_of(container: &Container) -> i32 {
    let status = read(&format!("/proc/{}/status", gateway_of(container)));
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:\t"));
    parent.unwrap().parse().unwrap()
}

/// The worker.
fn gateway_of(container: &Container) -> i32 {
    let is_its = |pid: &i32| {
        let link = |pid: i32| fs::read_link(format!("/proc/{pid}/ns/net")).ok();
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        name == "runtier-gateway\n" && link(*pid) == link(container.pid)
    };
    let find = || {
        let names = fs::read_dir("/proc").unwrap().flatten();
        names
            .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
            .find(is_its)
    };
    crate::harness::wait_until("the gateway is in the namespace", || find().is_some());
    find().unwrap()
}
