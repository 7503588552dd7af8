//! Input past the stated limits is refused by name, before anything is built.

use super::written_input::run_edited;
use crate::harness::{Case, IDLE, Launch, json};

cases![
    endless_files_are_refused,
    nesting_and_counts_are_limited,
    misleading_text_is_refused,
    half_a_surrogate_pair_is_refused_with_its_place,
    a_long_list_of_refusals_is_cut_short,
];

fn endless_files_are_refused(case: &Case) {
    let bundle = case.shell(IDLE);
    let container = bundle.create();
    let too_large = &["/dev/zero: larger than the limit of 16 MiB"];
    let exec = container.apply(&["exec", "--process", "/dev/zero"]);
    exec.fails_naming(too_large);
    let update = container.apply(&["update", "--resources", "/dev/zero"]);
    update.fails_naming(too_large);
    let create = bundle
        .command(&["--config", "/dev/zero", "create"])
        .finish();
    create.fails_naming(too_large);
    let padded = |text: String| (" ".repeat(16 << 20) + &text).into();
    run_edited(case, &bundle, padded).fails_naming(&["limit of 16 MiB"]);
}

fn nesting_and_counts_are_limited(case: &Case) {
    let bundle = case.shell("true");
    let with_field = |value: String| {
        let edit = |text: String| format!(r#"{{"x": {value}, {}"#, &text[1..]).into();
        run_edited(case, &bundle, edit)
    };
    let list = |entry: &str, count: usize| format!("[{}]", vec![entry; count].join(","));
    // The spec itself is the first level.
    with_field("[".repeat(126) + &"]".repeat(126)).succeeds();
    with_field("[".repeat(127) + &"]".repeat(127)).fails_naming(&["recursion limit"]);
    with_field(list("0", 100_000)).succeeds();
    with_field(list("0", 100_001)).fails_naming(&["limit of 100000 entries"]);

    let condition = r#"{"op": "SCMP_CMP_EQ"}"#;
    let rule = format!(
        r#"[{{"action": "SCMP_ACT_LOG", "names": {}, "args": {}}}]"#,
        list(r#""umask""#, 17),
        list(condition, 241)
    );
    let seccomp = format!(r#"{{"defaultAction": "SCMP_ACT_ALLOW", "syscalls": {rule}}}"#);
    let linux = |field: &str, value: String| format!(r#""linux": {{"{field}": {value}}}"#);
    let device_rules = format!(r#"{{"devices": {}}}"#, list("{}", 8193));
    let mounts = list(r#"{"destination": "/m"}"#, 8193);
    for (more, cause) in [
        (format!(r#""mounts": {mounts}"#), "8193 mounts"),
        (linux("maskedPaths", list(r#""/m""#, 8193)), "8193 masked"),
        (linux("readonlyPaths", list(r#""/m""#, 8193)), "8193 read"),
        (
            linux("devices", list(r#"{"type": "c"}"#, 8193)),
            "8193 devices",
        ),
        (linux("resources", device_rules), "8193 device rules"),
        (linux("seccomp", seccomp), "4097 seccomp conditions"),
    ] {
        let append = |text: String| format!("{}, {more}}}", &text[..text.len() - 1]).into();
        run_edited(case, &bundle, append).fails_naming(&[cause]);
    }
    let deep = case.file("deep.toml", &format!("x = {}", "[".repeat(100_000)));
    let outcome = bundle.command(&["--config", &deep, "run"]).finish();
    outcome.fails_naming(&["deep.toml: line 1"]);
}

fn misleading_text_is_refused(case: &Case) {
    let bundle = case.shell("true");
    let closed_early =
        |text| format!(r#"{text}, "annotations": {{"io.runtier.tier": "vm"}}}}"#).into();
    run_edited(case, &bundle, closed_early).fails_naming(&["before an io.runtier annotation"]);
    let wide = |text: String| {
        let units = [0xfeff].into_iter().chain(text.encode_utf16());
        units.flat_map(u16::to_le_bytes).collect()
    };
    run_edited(case, &bundle, wide).fails_naming(&["UTF-16"]);
}

fn a_long_list_of_refusals_is_cut_short(case: &Case) {
    let disk =
        |minor| json!({"path": format!("/dev/d{minor}"), "type": "b", "major": 8, "minor": minor});
    let bundle = case
        .shell("true")
        .set("/annotations/io.runtier.tier", "hardened")
        .set("/linux/devices", (0..100).map(disk).collect::<Vec<_>>());
    (bundle.run()).fails_naming(&["and 80 more"]);
}

fn half_a_surrogate_pair_is_refused_with_its_place(case: &Case) {
    let edit = |text: String| text.replace('@', r"\udce9").into();
    let outcome = run_edited(case, &case.shell("echo caf@"), edit);
    outcome.fails_naming(&["surrogate in hex escape at line 1 column"]);
}
