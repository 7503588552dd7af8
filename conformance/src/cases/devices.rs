//! Device rules: an eBPF program on cgroup v2, and the devices controller on v1.
//!
//! The nodes have numbers that are set aside for local use, so no driver is behind them. Opening
//! one that the rules allow fails with ENXIO, and one that they deny with EPERM.

use crate::harness::{Bundle, Case, Value, json};

cases![
    unlisted_devices_are_denied,
    usual_devices_need_no_rule,
    device_is_allowed_by_number,
    allowance_can_be_read_only,
    wildcard_allows_every_minor,
    block_allowance_does_not_cover_characters,
    denial_follows_allow_all,
    later_deny_all_cancels_an_allowance,
];

const NODES: [(u32, u32); 3] = [(60, 1), (60, 2), (61, 1)];

/// Prints `r`, `w` or `-` for each way of opening each node.
pub const PROBE: &str = r#"
    try() { case $(sh -c ": $2" 2>&1) in
        *"not permitted"*) printf - ;; *"No such device"*) printf $1 ;; *) printf ? ;; esac; }
    for node in /dev/local-*; do try r "<$node"; try w ">$node"; printf ' '; done"#;

/// Adds the nodes, and `rules` after the bundle's denial of everything.
pub fn with_rules<'a>(mut bundle: Bundle<'a>, rules: &[Value]) -> Bundle<'a> {
    for (major, minor) in NODES {
        let path = format!("/dev/local-{major}-{minor}");
        let node =
            json!({"path": path, "type": "c", "major": major, "minor": minor, "fileMode": 0o666});
        bundle = bundle.push("/linux/devices", node);
    }
    for rule in rules {
        bundle = bundle.push("/linux/resources/devices", rule.clone());
    }
    bundle
}

pub fn rule(allow: bool, major: u32, minor: Option<u32>, access: &str) -> Value {
    json!({"allow": allow, "type": "c", "major": major, "minor": minor, "access": access})
}

#[track_caller]
fn assert_access(case: &Case, rules: &[Value], expected: &str) {
    let seen = with_rules(case.shell(PROBE), rules).run().succeeds();
    assert_eq!(seen.trim(), expected);
}

fn unlisted_devices_are_denied(case: &Case) {
    assert_access(case, &[], "-- -- --");
}

fn usual_devices_need_no_rule(case: &Case) {
    let script = "set -e; : >/dev/null; for name in zero full urandom; do head -c 2 /dev/$name; done | wc -c";
    assert_eq!(case.shell(script).run().succeeds(), "6\n");
}

fn device_is_allowed_by_number(case: &Case) {
    assert_access(case, &[rule(true, 60, Some(1), "rwm")], "rw -- --");
}

fn allowance_can_be_read_only(case: &Case) {
    assert_access(case, &[rule(true, 60, Some(2), "r")], "-- r- --");
}

fn wildcard_allows_every_minor(case: &Case) {
    assert_access(case, &[rule(true, 60, None, "rw")], "rw rw --");
}

fn block_allowance_does_not_cover_characters(case: &Case) {
    let blocks = json!({"allow": true, "type": "b", "major": 60, "access": "rwm"});
    assert_access(case, &[blocks], "-- -- --");
}

fn denial_follows_allow_all(case: &Case) {
    let rules = [
        json!({"allow": true, "access": "rwm"}),
        rule(false, 60, Some(1), "rw"),
        rule(false, 61, None, "w"),
    ];
    assert_access(case, &rules, "-- rw r-");
}

fn later_deny_all_cancels_an_allowance(case: &Case) {
    let deny_all = json!({"allow": false, "access": "rwm"});
    assert_access(case, &[rule(true, 60, None, "rw"), deny_all], "-- -- --");
}
