//! `runtier check --run` tries a real sandbox.

use std::fs;

use crate::differences::{has_own_kernel, has_vmm};
use crate::harness::{Case, Launch, Outcome, parse};

cases![each_step_is_tried, failure_is_named];

/// The harness finds any sandbox that is left. The bundle goes into a folder that is checked here.
fn check(case: &Case, arguments: &[&str]) -> Outcome {
    let (folder, tier) = (case.folder("temporary"), case.subject.to_string());
    let mut command = case.command(&[arguments, &[&tier]].concat());
    let outcome = command.env("TMPDIR", &folder).finish();
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
    outcome
}

fn each_step_is_tried(case: &Case) {
    let report = parse(&check(case, &["check", "--run", "--json"]).succeeds());
    let tiers = report["tiers"].as_array().unwrap();
    let steps = tiers.iter().filter_map(|tier| tier["steps"].as_array());
    let names: Vec<_> = (steps.flatten())
        .map(|step| step["name"].as_str().unwrap())
        .collect();
    let expected = if has_vmm(case.subject) {
        "template start exec network pause checkpoint delete"
    } else if has_own_kernel(case.subject) {
        "start exec network pause checkpoint delete"
    } else {
        "start exec network pause delete"
    };
    assert_eq!(names.join(" "), expected);
}

fn failure_is_named(case: &Case) {
    let root = case.file("not-a-folder", "");
    let text = check(case, &["--root", &root, "check", "--run"]).exits(1);
    let start = text.lines().find(|line| line.contains(" start ")).unwrap();
    assert!(start.contains("FAILED") && start.contains(&root), "{text}");
    assert!(
        !text.contains(" exec ") && text.contains(" on Linux "),
        "{text}"
    );
}
