//! The states of a container, the commands that report them, and the moves that are refused.

use std::path::Path;

use crate::harness::{Case, IDLE, Launch, json, lines, parse, read};

cases![
    container_is_created_then_running_then_stopped_then_gone,
    forced_delete_ends_a_running_container_and_frees_its_id,
    delete_removes_a_container_that_never_started,
    commands_name_a_container_that_does_not_exist,
    list_shows_each_container_as_a_table_json_or_ids,
    spec_writes_a_configuration_that_runs,
];

fn container_is_created_then_running_then_stopped_then_gone(case: &Case) {
    let bundle = case
        .shell("touch /started; echo ready; read go; exit 9")
        .set("/annotations/org.example.note", "kept");
    let mut container = bundle.create();
    let state = container.state();
    assert_eq!(state["status"], "created");
    assert_eq!(state["id"], bundle.id);
    assert_eq!(state["pid"], container.pid);
    assert_eq!(state["bundle"], bundle.folder);
    assert_eq!(state["rootfs"], bundle.in_root(""));
    assert_eq!(state["annotations"]["org.example.note"], "kept");
    assert!(
        state["ociVersion"].is_string() && state["created"].is_string(),
        "{state}"
    );
    assert!(
        !Path::new(&bundle.in_root("/started")).exists(),
        "it ran before start"
    );
    // An engine sets up the network and reads statistics through this pid.
    let namespace = |pid: &str| std::fs::read_link(format!("/proc/{pid}/ns/net")).unwrap();
    assert_ne!(namespace(&container.pid.to_string()), namespace("self"));
    assert!(read(&format!("/proc/{}/cgroup", container.pid)).contains(&bundle.id));

    container.start();
    container.stdio.wait_for("ready\n");
    container.apply(&["start"]).fails_naming(&["running"]);
    container.apply(&["delete"]).fails_naming(&["not stopped"]);
    container.assert_status("running");

    container.stdio.send("go\n");
    assert_eq!(container.exit_code(), 9);
    let state = container.state();
    assert_eq!(
        (&state["status"], &state["pid"]),
        (&json!("stopped"), &json!(0))
    );
    container.apply(&["start"]).fails_naming(&["stopped"]);
    container.kill("TERM").fails_naming(&["not running"]);

    container.apply(&["delete"]).succeeds();
    container
        .apply(&["state"])
        .fails_naming(&["does not exist"]);
}

fn forced_delete_ends_a_running_container_and_frees_its_id(case: &Case) {
    let bundle = case.shell(IDLE);
    let container = bundle.detach(&["run", "--detach"]);
    container.stdio.wait_for("ready\n");
    container.assert_status("running");
    container.apply(&["delete", "--force"]).succeeds();
    assert_eq!(container.exit_code(), 137);
    assert_eq!(bundle.script("echo again").run().succeeds(), "again\n");
}

fn delete_removes_a_container_that_never_started(case: &Case) {
    let container = case.shell("echo started").create();
    container.apply(&["delete"]).succeeds();
    container
        .apply(&["state"])
        .fails_naming(&["does not exist"]);
    assert_eq!(container.stdio.stdout.whole(), "");
}

fn commands_name_a_container_that_does_not_exist(case: &Case) {
    for command in ["state", "start", "kill", "delete", "pause", "resume", "ps"] {
        case.runtime(&[command, "absent"])
            .fails_naming(&["does not exist"]);
    }
    case.runtime(&["delete", "--force", "absent"]).succeeds();
}

fn list_shows_each_container_as_a_table_json_or_ids(case: &Case) {
    case.folder("state");
    assert_eq!(case.runtime(&["list", "-q"]).succeeds(), "");
    let bundles = [case.shell(IDLE), case.shell(IDLE)];
    let containers = [bundles[0].create(), bundles[1].start()];

    let ids = lines(&case.runtime(&["list", "-q"]).succeeds());
    let table = lines(&case.runtime(&["list"]).succeeds());
    let objects = parse(&case.runtime(&["list", "--format", "json"]).succeeds());
    assert_eq!(ids, [bundles[0].id.as_str(), &bundles[1].id]);
    assert!(
        table[0].starts_with("ID PID STATUS BUNDLE CREATED OWNER"),
        "{table:?}"
    );
    assert_eq!((table.len(), objects.as_array().unwrap().len()), (3, 2));
    for (index, status) in ["created", "running"].into_iter().enumerate() {
        let (id, pid, folder) = (&ids[index], containers[index].pid, &bundles[index].folder);
        let row = &table[index + 1];
        assert!(
            row.starts_with(&format!("{id} {pid} {status} {folder} ")),
            "{row}"
        );
        let object = &objects[index];
        let fields = ["id", "pid", "status", "bundle", "owner"].map(|name| &object[name]);
        assert_eq!(json!(fields), json!([id, pid, status, folder, "root"]));
    }
}

fn spec_writes_a_configuration_that_runs(case: &Case) {
    let bundle = case.shell("");
    case.runtime(&["spec", "--bundle", &bundle.folder])
        .succeeds();
    case.runtime(&["spec", "--bundle", &bundle.folder])
        .fails_naming(&["exists"]);
    let spec = parse(&read(&bundle.config_path()));
    assert_eq!(spec["root"], json!({"path": "rootfs", "readonly": true}));
    assert_eq!(spec["process"]["args"], json!(["sh"]));
    assert_eq!(spec["process"]["terminal"], true);

    let bundle = bundle.based_on(spec).set("/process/terminal", false);
    bundle.save();
    // With no --bundle, the current folder is the bundle.
    let mut run = case
        .command(&["run", &bundle.id])
        .current_dir(&bundle.folder)
        .launch();
    run.send("echo $((6 * 7))\n");
    assert_eq!(run.finish().succeeds(), "42\n");
}
