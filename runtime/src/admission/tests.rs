//! The pure rules, on made-up facts. The black-box suite tests them on a kernel.

use oci_spec::runtime::{Process, Spec};
use runtier_container::spec::parse;
use serde_json::{Value, json};

use super::judge;
use crate::hardened::{Hardening, confine_exec};
use crate::host_rules::Facts;
use crate::model::{Finding, HardenedConfig, Rule, Tier};

const RECORDINGS: [&str; 5] = [
    include_str!("../../../conformance/fixtures/docker-20.json"),
    include_str!("../../../conformance/fixtures/docker-28.json"),
    include_str!("../../../conformance/fixtures/podman-5.json"),
    include_str!("../../../conformance/fixtures/cri-sandbox.json"),
    include_str!("../../../conformance/fixtures/cri-container.json"),
];

fn from<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    parse(value.to_string().as_bytes()).unwrap()
}

/// Docker's spec, with one field of `linux` replaced.
fn docker_with(field: &str, value: Value) -> Spec {
    let mut spec: Value = serde_json::from_str(RECORDINGS[1]).unwrap();
    spec["linux"][field] = value;
    from(&spec)
}

struct Accepted {
    spec: Spec,
    hardening: Option<Hardening>,
}

fn judged(tier: Tier, spec: &Spec) -> Result<Accepted, Vec<Finding>> {
    let mut spec = spec.clone();
    let hardening = judge(
        tier,
        &mut spec,
        &Facts::default(),
        &HardenedConfig::default(),
    )?;
    Ok(Accepted { spec, hardening })
}

fn hardened_linux(spec: &Spec) -> Value {
    json!(judged(Tier::Hardened, spec).unwrap().spec)["linux"].take()
}

#[test]
fn engines_specs_are_accepted_and_hardening_them_twice_changes_nothing() {
    for recording in RECORDINGS {
        let spec: Spec = parse(recording.as_bytes()).unwrap();
        let once = judged(Tier::Hardened, &spec).unwrap().spec;
        assert_ne!(once, spec);
        assert_eq!(judged(Tier::Hardened, &once).unwrap().spec, once);
        let guest = judged(Tier::Vm, &spec).unwrap();
        assert!(guest.hardening.is_none());
        assert_eq!(guest.spec, spec);
    }
}

#[test]
fn the_hosts_console_is_taken_out_of_the_device_rules() {
    let allow =
        |minor| json!({"allow": true, "type": "c", "major": 5, "minor": minor, "access": "rw"});
    let spec = docker_with("resources", json!({"devices": [allow(0), allow(1)]}));
    let linux = hardened_linux(&spec);
    assert_eq!(linux["resources"]["devices"], json!([allow(0)]));
}

#[test]
fn a_unified_key_cannot_lift_the_pids_limit() {
    let asked = json!({"pids": {"limit": 9}, "unified": {"pids.max": "5\nmax"}});
    let linux = hardened_linux(&docker_with("resources", asked));
    let expected = json!({"pids": {"limit": 9}, "unified": {}});
    assert_eq!(linux["resources"], expected);
}

#[test]
fn the_hosts_interfaces_are_refused() {
    let spec = docker_with("netDevices", json!({"eth0": {}}));
    let refusal = judged(Tier::Hardened, &spec).err().unwrap().remove(0);
    assert_eq!(refusal.rule, Rule::HostDevices);
    assert_eq!(refusal.field, "linux.netDevices");
}

#[test]
fn clone3_is_named_only_in_a_profile_that_would_otherwise_deny_it() {
    let rules_for = |name: &str| {
        let rules = json!([{"names": [name], "action": "SCMP_ACT_ALLOW"}]);
        let profile = json!({"defaultAction": "SCMP_ACT_KILL", "syscalls": rules});
        hardened_linux(&docker_with("seccomp", profile))["seccomp"]["syscalls"].take()
    };
    let answer = json!({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": 38});
    assert_eq!(rules_for("openat2")[1], answer);
    assert_eq!(rules_for("read")[1], Value::Null);
    assert_eq!(rules_for("clone3")[1], Value::Null);
}

#[test]
fn exec_keeps_the_first_labels_and_cannot_add_an_rlimit() {
    let first: Process = from(&json!({"cwd": "/", "apparmorProfile": "strict"}));
    let mut asked = json!({"cwd": "/", "apparmorProfile": "unconfined", "oomScoreAdj": -1000});
    let mut process: Process = from(&asked);
    confine_exec(&mut process, &first).unwrap();
    assert_eq!(process.apparmor_profile(), &None);
    assert_eq!(process.oom_score_adj(), None);

    asked["rlimits"] = json!([{"type": "RLIMIT_RTPRIO", "soft": 99, "hard": 99}]);
    let error = confine_exec(&mut from(&asked), &first).unwrap_err();
    assert!(error.to_string().contains("RLIMIT_RTPRIO"), "{error}");
}
