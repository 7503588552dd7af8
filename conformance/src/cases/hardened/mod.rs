//! The hardened tier, rule by rule: what works under `plain` must fail under `hardened`.

mod calls;
pub mod hardened_calls;
pub mod hardened_changes;
pub mod hardened_commands;
pub mod hardened_refusals;
pub mod tier_refusals;

use crate::harness::{Bundle, Case, Launch, Outcome, json};

/// Writes the operator's configuration with these lines under `[hardened]`, and returns its path.
fn settings(case: &Case, lines: &str) -> String {
    case.file("config.toml", &format!("[hardened]\n{lines}\n"))
}

fn loosening(case: &Case, rules: &[&str]) -> String {
    settings(case, &format!("loosen = {rules:?}"))
}

#[track_caller]
fn run_with(bundle: &Bundle, config: &str) -> Outcome {
    bundle.command(&["--config", config, "run"]).finish()
}

/// Runs the same bundle in the plain tier.
#[track_caller]
fn run_plain(bundle: &mut Bundle) -> Outcome {
    let annotations = std::mem::replace(&mut bundle.spec["annotations"], json!({}));
    let outcome = bundle.run();
    bundle.spec["annotations"] = annotations;
    outcome
}

pub(super) fn granting<'a>(bundle: Bundle<'a>, capabilities: &[&str]) -> Bundle<'a> {
    let sets = ["bounding", "effective", "permitted"];
    sets.iter().fold(bundle, |bundle, set| {
        bundle.set(&format!("/process/capabilities/{set}"), capabilities)
    })
}

/// Leaves a namespace out of the bundle, which puts the container in the runtime's own.
pub fn without_namespace<'a>(mut bundle: Bundle<'a>, kind: &str) -> Bundle<'a> {
    let listed = bundle.spec["linux"]["namespaces"].as_array_mut().unwrap();
    listed.retain(|entry| entry["type"] != kind);
    bundle
}

fn joining<'a>(bundle: Bundle<'a>, kind: &str, path: &str) -> Bundle<'a> {
    without_namespace(bundle, kind).push("/linux/namespaces", json!({"type": kind, "path": path}))
}

/// Checks for one line that names the field and the rule.
#[track_caller]
fn assert_refusal(outcome: Outcome, field: &str, rule: &str) {
    let rule = format!("(rule {rule})");
    let mut each = outcome.stderr.split("; ");
    assert!(
        each.any(|one| one.contains(&format!("{field}: ")) && one.contains(&rule)),
        "no refusal of {field} {rule}: {outcome:?}"
    );
    outcome.fails_naming(&["refuses"]);
}
