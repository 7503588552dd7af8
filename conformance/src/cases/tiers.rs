//! Choosing a tier with the annotation.

use crate::differences::assert_expected_kernel;
use crate::harness::{Case, Launch, PRINT_BOOT_ID, json, parse};

cases![
    annotation_chooses_the_tier_over_a_lower_floor,
    bundle_without_the_annotation_is_plain,
    unknown_tier_is_refused,
    unknown_annotation_is_refused,
    bad_configuration_file_is_refused,
    check_says_that_the_tier_is_available,
];

fn annotation_chooses_the_tier_over_a_lower_floor(case: &Case) {
    let container = case
        .shell(PRINT_BOOT_ID)
        .detach(&["--min-tier", "plain", "create"]);
    assert_eq!(container.state()["tier"], case.subject.name());
    container.start();
    assert_expected_kernel(case.subject, &container.stdio.stdout.whole());
}

fn bundle_without_the_annotation_is_plain(case: &Case) {
    let container = case.shell("true").without("/annotations").create();
    assert_eq!(container.state()["tier"], "plain");
}

fn unknown_tier_is_refused(case: &Case) {
    let bundle = case.shell("true");
    let outcome = bundle.command(&["--min-tier", "bunker", "run"]).finish();
    outcome.fails_naming(&["bunker"]);

    let bundle = bundle.set("/annotations/io.runtier.tier", "fortress");
    bundle.run().fails_naming(&["fortress"]);
    // A floor does not excuse it.
    let outcome = bundle
        .command(&["--min-tier", case.subject.name(), "run"])
        .finish();
    outcome.fails_naming(&["fortress"]);
}

fn unknown_annotation_is_refused(case: &Case) {
    let bundle = case.shell("true").set("/annotations/io.runtier.teir", "vm");
    bundle.run().fails_naming(&["io.runtier.teir"]);
}

/// Ignoring any of these would silently drop the operator's floor.
fn bad_configuration_file_is_refused(case: &Case) {
    let bundle = case.shell("true");
    let run_with = |path: &str| bundle.command(&["--config", path, "run"]).finish();
    run_with(&case.path("absent.toml")).fails_naming(&["absent.toml"]);
    run_with(&case.file("broken.toml", "min_tier = ")).fails_naming(&["broken.toml"]);
    run_with(&case.file("key.toml", "min_teir = 'vm'")).fails_naming(&["min_teir"]);
    run_with(&case.file("tier.toml", "min_tier = 'bunker'")).fails_naming(&["bunker"]);
}

fn check_says_that_the_tier_is_available(case: &Case) {
    let tier = case.subject.name();
    assert!(case.runtime(&["check", tier]).succeeds().contains(tier));
    let report = parse(&case.runtime(&["check", "--json"]).succeeds());
    let tiers = report["tiers"].as_array().expect("a list of tiers");
    let entry = tiers
        .iter()
        .find(|entry| entry["tier"] == tier)
        .expect("the tier is listed");
    assert_eq!(
        (&entry["available"], &entry["problems"]),
        (&json!(true), &json!([]))
    );
}
