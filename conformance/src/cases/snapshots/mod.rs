//! Suspension, snapshots, rollbacks and forks.

pub mod slow_crashes_snapshots;
pub mod snapshot_crashes;
pub mod snapshot_forks;
pub mod snapshot_rollbacks;
pub mod snapshot_store;
pub mod suspension;

use super::workloads::overlay;
use crate::harness::{Bundle, Case, Container, Outcome, Value, lab, parse, wait_until};

pub const SNAPSHOT: &str = "/annotations/io.runtier.snapshot";
const NAME: &str = "/annotations/io.kubernetes.cri.container-name";

/// Runs each line of its input, and then prints how many it has run.
const COUNTER: &str =
    "echo ready; while read -r line; do n=$((n + 1)); eval \"$line\"; echo \"<$n>\"; done";

/// Gives the case its own folders, with `more` under `[vm]`.
pub fn settings(case: &Case, more: &str) -> String {
    let (snapshots, disks) = (case.path("snapshots"), case.folder("disks"));
    format!("[vm]\nsnapshot_dir = '{snapshots}'\ndisk_dir = '{disks}'\n{more}")
}

fn configure(case: &Case, more: &str) {
    case.configure(&settings(case, more));
}

fn counter(case: &Case) -> Bundle<'_> {
    (case.shell(COUNTER)).set("/linux/resources/memory/limit", 48 << 20)
}

/// As an engine makes it.
pub fn on_overlay<'a>(case: &'a Case, bundle: Bundle<'a>) -> Bundle<'a> {
    bundle.set("/root/path", overlay(case, &lab("busybox")))
}

/// Has a [`COUNTER`] run `script`, and returns its output and the count, as `OUTPUT<COUNT>`.
#[track_caller]
fn ask(container: &mut Container, script: &str) -> String {
    let before = container.stdio.stdout.so_far().len();
    container.stdio.send(&format!("{script}\n"));
    let answer = || container.stdio.stdout.so_far()[before..].to_owned();
    wait_until("it answers", || answer().ends_with(">\n"));
    assert_eq!(container.stdio.stderr.so_far(), "");
    answer().trim_end().into()
}

#[track_caller]
pub fn snapshot(case: &Case, verb: &str, container: &Container, name: &str) -> Outcome {
    case.runtime(&["snapshot", verb, &container.id, name])
}

fn listed(case: &Case) -> Vec<Value> {
    let list = case.runtime(&["snapshot", "list", "--format", "json"]);
    parse(&list.succeeds()).as_array().unwrap().clone()
}

fn names(case: &Case) -> Vec<String> {
    let name = |it: &Value| it["name"].as_str().unwrap().to_owned();
    listed(case).iter().map(name).collect()
}

fn is_suspended(container: &Container) -> bool {
    container.state()["suspended"] == true
}

/// A fork prints no `ready`.
#[track_caller]
pub fn fork<'a>(bundle: Bundle<'a>, name: &str) -> Container<'a> {
    let container = bundle.set(SNAPSHOT, name).create();
    container.start();
    container
}
