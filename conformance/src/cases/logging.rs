//! `--log`, `--log-format` and `--debug`. containerd reads errors from the log, not from stderr.

use crate::harness::{Case, Launch, Value, parse, read};

cases![
    errors_are_appended_to_the_log_as_text_or_json,
    debug_lines_go_to_the_log_and_only_on_request,
];

fn records(log: &str) -> Vec<Value> {
    read(log).lines().map(parse).collect()
}

fn errors_are_appended_to_the_log_as_text_or_json(case: &Case) {
    let log = case.file("log.txt", "earlier\n");
    case.runtime(&["--log", &log, "state", "absent"])
        .fails_naming(&["does not exist"]);
    let text = read(&log);
    assert!(text.starts_with("earlier\n"), "{text}");
    assert!(
        text.contains("level=error") && text.contains("does not exist"),
        "{text}"
    );

    let log = case.path("log.json");
    case.runtime(&["--log", &log, "--log-format", "json", "state", "absent"])
        .fails_naming(&["does not exist"]);
    let record = records(&log).pop().expect("a record in the log");
    assert_eq!(record["level"], "error");
    assert!(record["time"].is_string(), "{record}");
    assert!(
        record["msg"].as_str().unwrap().contains("does not exist"),
        "{record}"
    );
}

fn debug_lines_go_to_the_log_and_only_on_request(case: &Case) {
    let bundle = case.shell("echo out");
    for debug in [false, true] {
        let log = case.file(&format!("debug-{debug}.json"), "");
        let arguments = ["--debug", "--log", &log, "--log-format", "json", "run"];
        let outcome = bundle.command(&arguments[usize::from(!debug)..]).finish();
        assert_eq!(outcome.stderr, "");
        assert_eq!(outcome.succeeds(), "out\n");
        let logged = records(&log)
            .iter()
            .any(|record| record["level"] == "debug");
        assert_eq!(logged, debug, "{}", read(&log));
    }
}
