//! `runtier check` tells apart the reasons why the vm tier cannot run.

use std::fs;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::harness::{Case, Launch, lab, parse};

cases![
    missing_kvm_is_named,
    forbidden_kvm_is_named,
    unusable_kvm_is_named,
    missing_guest_files_are_named,
    vm_bundle_never_falls_back_without_kvm,
    templates_that_cannot_be_listed_are_not_said_to_be_none,
];

const NOBODY: u32 = 65534;

/// Gives this case's mount namespace a /dev without `kvm`.
fn replace_dev(case: &Case) {
    case.mount(&["-t", "tmpfs", "-o", "mode=755", "tmpfs", "/dev"]);
    case.busybox(&["mknod", "-m", "666", "/dev/null", "c", "1", "3"]);
    case.busybox(&["mknod", "-m", "666", "/dev/urandom", "c", "1", "9"]);
}

/// Checks the report, in both forms, of the program that `runtier` starts.
#[track_caller]
fn assert_problem(code: &str, runtier: impl Fn(&[&str]) -> Command) {
    let report = parse(&runtier(&["check", "--json"]).finish().stdout);
    let tiers = report["tiers"].as_array().expect("a list of tiers");
    let vm = tiers
        .iter()
        .find(|entry| entry["tier"] == "vm")
        .expect("vm is listed");
    assert_eq!(vm["available"], false);

    let problems = vm["problems"].as_array().expect("a list of problems");
    let subsystem = code.split('-').next().unwrap();
    let related: Vec<_> = problems
        .iter()
        .filter(|problem| problem["code"].as_str().unwrap().starts_with(subsystem))
        .collect();
    assert!(!related.is_empty(), "{code} is not in {vm}");

    let text = runtier(&["check", "vm"]).finish();
    assert_ne!(text.code, 0, "{text:?}");
    for problem in related {
        assert_eq!(problem["code"], code, "{vm}");
        for part in ["cause", "cure"] {
            let words = problem[part].as_str().unwrap_or_default();
            assert!(!words.is_empty(), "no {part} in {problem}");
            assert!(text.stdout.contains(words), "the {part} is not in {text:?}");
        }
    }
}

fn missing_kvm_is_named(case: &Case) {
    replace_dev(case);
    assert_problem("kvm-missing", |arguments| case.command(arguments));
    // With no tier named, only the floor decides the status.
    case.runtime(&["check"]).succeeds();
    assert_ne!(case.runtime(&["--min-tier", "vm", "check"]).code, 0);
}

fn forbidden_kvm_is_named(case: &Case) {
    replace_dev(case);
    case.busybox(&["mknod", "-m", "600", "/dev/kvm", "c", "10", "232"]);
    for code in ["kvm-permission", "needs-root"] {
        assert_problem(code, |arguments| {
            let mut command = case.command(arguments);
            command.uid(NOBODY).gid(NOBODY);
            command
        });
    }
}

fn unusable_kvm_is_named(case: &Case) {
    replace_dev(case);
    // The null device opens, and then answers none of KVM's requests.
    case.busybox(&["mknod", "/dev/kvm", "c", "1", "3"]);
    assert_problem("kvm-unusable", |arguments| case.command(arguments));
}

fn missing_guest_files_are_named(case: &Case) {
    let alone = format!("{}/runtier", case.folder("elsewhere/bin"));
    fs::hard_link(lab("prefix/bin/runtier"), &alone).unwrap();
    assert_problem("guest-files-missing", |arguments| {
        case.command_of(&alone, arguments)
    });
}

fn vm_bundle_never_falls_back_without_kvm(case: &Case) {
    replace_dev(case);
    let bundle = case
        .shell("echo ran")
        .set("/annotations/io.runtier.tier", "vm");
    let outcome = bundle.run();
    assert_eq!(outcome.stdout, "");
    outcome.fails_naming(&["/dev/kvm"]);
}

fn templates_that_cannot_be_listed_are_not_said_to_be_none(case: &Case) {
    let folder = case.folder("private");
    case.busybox(&["chmod", "700", &folder]);
    let config = case.file("config.toml", &format!("[vm]\ntemplate_dir = '{folder}'"));
    let list = || case.command(&["--config", &config, "template", "list", "--format", "json"]);
    assert_eq!(list().finish().succeeds(), "[]\n");
    let outcome = list().uid(NOBODY).gid(NOBODY).finish();
    outcome.fails_naming(&[&folder, "permission denied"]);
}
