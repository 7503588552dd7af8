//! JSON as people and their tools write it. runc shows what each form means.

use std::fs;

use crate::harness::{Bundle, Case, IDLE, Outcome, Value, cgroups, json};

cases![
    nulls_and_left_out_zeroes,
    entries_that_are_null_or_incomplete,
    sections_for_other_platforms,
    repeated_objects_merge_in_order,
    text_that_is_not_unicode,
    text_that_ends_before_a_setting,
    text_after_the_end,
    non_ascii_paths,
    process_and_resources_files,
];

/// Runs the bundle with its configuration's text changed.
pub fn run_edited(case: &Case, bundle: &Bundle, edit: impl FnOnce(String) -> Vec<u8>) -> Outcome {
    fs::write(bundle.config_path(), edit(bundle.spec.to_string())).unwrap();
    case.runtime(&["run", "--bundle", &bundle.folder, &bundle.id])
}

fn nulls_and_left_out_zeroes(case: &Case) {
    // With both left out, the condition is that the first argument is 0.
    let rule =
        json!({"names": ["umask"], "action": "SCMP_ACT_KILL", "args": [{"op": "SCMP_CMP_EQ"}]});
    let script = r#"echo "[$0]"; (umask 0; :); echo $?"#;
    let options = json!(["bind", "", null]);
    let bundle = case
        .shell(script)
        .push("/process/args", Value::Null)
        .set("/annotations/empty", Value::Null)
        .set("/hooks", Value::Null)
        .set("/linux/devices", Value::Null)
        .set("/linux/seccomp/defaultAction", "SCMP_ACT_ALLOW")
        .push("/linux/seccomp/syscalls", rule)
        .push(
            "/mounts",
            json!({"destination": "/mnt", "source": "rootfs/bin", "options": options}),
        );
    assert_eq!(bundle.run().succeeds(), "[]\n159\n");
}

fn entries_that_are_null_or_incomplete(case: &Case) {
    let user = json!({"uid": 0, "gid": 5, "additionalGids": [null]});
    let bundle = case
        .shell("id -G; ls /mnt/config.json")
        .set("/process/user", user)
        .push("/linux/resources/blockIO/weightDevice", Value::Null)
        .push(
            "/linux/devices",
            json!({"type": "c", "major": 1, "minor": 3}),
        )
        .push(
            "/mounts",
            json!({"destination": "/mnt", "options": ["bind"]}),
        );
    assert_eq!(bundle.run().succeeds(), "5 0\n/mnt/config.json\n");
}

fn sections_for_other_platforms(case: &Case) {
    let bundle = case
        .shell("echo ran")
        .set("/vm", json!({}))
        .set("/windows/devices", json!([{}]))
        .set("/x-unknown/nested", json!([1.5, {"a": null}]));
    assert_eq!(bundle.run().succeeds(), "ran\n");
}

fn repeated_objects_merge_in_order(case: &Case) {
    let bundle = case.shell("pwd; id -u; id -g").set("/process/user/uid", 5);
    let more = r#", "process": {"cwd": "/dev"}, "Process": {"cwd": "/bin", "user": {"gid": 6}}}"#;
    let append = |text: String| [&text[..text.len() - 1], more].concat().into();
    assert_eq!(run_edited(case, &bundle, append).succeeds(), "/bin\n5\n6\n");
}

fn text_that_is_not_unicode(case: &Case) {
    let bundle = case.shell("echo caf@");
    let edit = |text: String| {
        let (before, after) = text.split_once('@').unwrap();
        [before.as_bytes(), b"\xe9", after.as_bytes()].concat()
    };
    run_edited(case, &bundle, edit).fails_naming(&["not UTF-8"]);
}

fn text_that_ends_before_a_setting(case: &Case) {
    let bundle = case.shell("echo ran");
    let append = |text: String| (text + r#", "root": {"readonly": true}}"#).into();
    run_edited(case, &bundle, append).fails_naming(&["ends on line 1"]);
}

/// As when a longer file was written over without being truncated.
fn text_after_the_end(case: &Case) {
    let bundle = case.shell("echo ran");
    let append = |text: String| (text + "\"]\n}\n\0").into();
    assert_eq!(run_edited(case, &bundle, append).succeeds(), "ran\n");
}

fn non_ascii_paths(case: &Case) {
    case.file("том é/文件", "found\n");
    let mut bundle = case
        .shell("cat 文件")
        .bind(&case.path("том é"), "/dossier privé", "ro")
        .set("/process/cwd", "/dossier privé");
    let moved = case.path("パック");
    fs::rename(&bundle.folder, &moved).unwrap();
    bundle.folder = moved;
    assert_eq!(bundle.run().succeeds(), "found\n");
}

fn process_and_resources_files(case: &Case) {
    let container = case.shell(IDLE).start();
    let process =
        "{\r\n\"Args\": [\"/bin/echo\", \"é\"], \"env\": null, \"x\": 1,\r\n\"cwd\": \"/\"}\r\n";
    let exec = ["exec", "--process", &case.file("processus é.json", process)];
    assert_eq!(container.apply(&exec).succeeds(), "é\n");
    let resources = "{\"PIDS\": {\"limit\": 77},\r\n\"devices\": null, \"pids\": {}}\r\n";
    let update = [
        "update",
        "--resources",
        &case.file("limits.json", resources),
    ];
    container.apply(&update).succeeds();
    assert_eq!(cgroups::setting(container.pid, "pids.max"), "77");
}
