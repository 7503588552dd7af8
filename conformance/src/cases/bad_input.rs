//! Each mistake gets a failure and one line that names it, and leaves nothing behind.

use std::fs;
use std::path::Path;

use crate::harness::{Case, IDLE, Launch, json};

cases![
    missing_bundle_or_configuration,
    malformed_configuration,
    configuration_without_a_program,
    missing_root,
    missing_program,
    missing_program_given_by_path,
    folder_as_the_program,
    missing_bind_source,
    duplicate_id_leaves_the_first_container_alone,
    path_like_id,
];

fn missing_bundle_or_configuration(case: &Case) {
    let bundle = case.shell("true");
    for command in ["create", "run"] {
        case.runtime(&[command, "--bundle", &bundle.folder, &bundle.id])
            .fails_naming(&["config.json"]);
        case.runtime(&[command, "--bundle", &case.path("no-bundle"), &bundle.id])
            .fails_naming(&["no-bundle"]);
    }
}

fn malformed_configuration(case: &Case) {
    let bundle = case.shell("true");
    let whole = bundle.spec.to_string();
    // runtier names the file; the other words are those of runc's JSON parser.
    let causes = [
        "config.json",
        "EOF",
        "invalid character",
        "cannot unmarshal",
    ];
    for text in [
        "",
        "not json",
        &whole[..whole.len() / 2],
        "[]",
        r#"{"process": 7}"#,
    ] {
        fs::write(bundle.config_path(), text).unwrap();
        case.runtime(&["run", "--bundle", &bundle.folder, &bundle.id])
            .fails_naming(&causes);
    }
}

fn configuration_without_a_program(case: &Case) {
    let bundle = case.shell("").set("/process/args", json!([]));
    bundle.run().fails_naming(&["args"]);
    bundle.without("/process").run().fails_naming(&["process"]);
}

fn missing_root(case: &Case) {
    let bundle = case.shell("true").set("/root/path", "no-root");
    bundle.run().fails_naming(&["no-root"]);
}

/// Engines choose exit code 127 by these words, and expect them from `create`.
fn missing_program(case: &Case) {
    let bundle = case.shell("").set("/process/args", json!(["no-program"]));
    let outcome = bundle.command(&["create"]).finish();
    assert!(outcome.stderr.contains("no-program"), "{outcome:?}");
    outcome.fails_naming(&["executable file not found in $PATH"]);
}

fn missing_program_given_by_path(case: &Case) {
    let bundle = case.shell("").set("/process/args", json!(["/no/program"]));
    bundle
        .run()
        .fails_naming(&["/no/program: no such file or directory"]);
}

/// Engines choose exit code 126 by these words.
fn folder_as_the_program(case: &Case) {
    let bundle = case.shell("").set("/process/args", json!(["/etc"]));
    let outcome = bundle.command(&["create"]).finish();
    outcome.fails_naming(&["permission denied", "is a directory"]);
}

fn missing_bind_source(case: &Case) {
    let bundle = case
        .shell("true")
        .bind(&case.folder("present"), "/first", "rw")
        .bind(&case.path("no-source"), "/second", "rw");
    bundle.run().fails_naming(&["no-source"]);
}

fn duplicate_id_leaves_the_first_container_alone(case: &Case) {
    let bundle = case.shell(&format!("trap 'exit 7' TERM; {IDLE}"));
    let first = bundle.start();
    for command in ["create", "run"] {
        bundle
            .command(&[command])
            .finish()
            .fails_naming(&["exists"]);
    }
    first.kill("TERM").succeeds();
    assert_eq!(first.exit_code(), 7);
}

fn path_like_id(case: &Case) {
    let bystander = case.file("bystander/file", "");
    let mut bundle = case.shell("true");
    for id in [
        "../escaped",
        "../bystander",
        "a/b",
        &case.path("escaped"),
        "..",
        ".",
        "a b",
    ] {
        id.clone_into(&mut bundle.id);
        let causes = ["invalid container ID", "invalid ID"];
        bundle.run().fails_naming(&causes);
    }
    assert!(!Path::new(&case.path("escaped")).exists());
    assert!(Path::new(&bystander).exists());
}
