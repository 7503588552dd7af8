//! The root file system and bind mounts.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::harness::{Case, json, lines, read};

cases![
    writes_to_the_root_and_a_bound_folder_reach_the_host,
    bound_file_is_shared_without_its_siblings,
    read_only_root_and_binds_refuse_writes,
    new_files_belong_to_the_workloads_user,
    host_edits_show_while_the_container_runs,
    masked_and_read_only_paths_hold,
    listings_of_any_length_are_whole_and_current,
    image_volume_of_cri_o_is_read_only_and_runs_programs,
];

fn writes_to_the_root_and_a_bound_folder_reach_the_host(case: &Case) {
    case.file("data/deep/input", "from the host\n");
    let doomed = case.file("data/doomed", "");
    let script = "set -e; cat /mnt/data/deep/input; echo in-root >/written; cd /mnt/data
        mkdir made; echo in-bind >made/draft; mv made/draft made/final; ln -s made/final link
        chmod 640 made/final; chown 12:34 made/final; rm doomed";
    let bundle = case
        .shell(script)
        .bind(&case.path("data"), "/mnt/data", "rw");
    assert_eq!(bundle.run().succeeds(), "from the host\n");

    assert_eq!(read(&bundle.in_root("/written")), "in-root\n");
    let link = case.path("data/link");
    assert_eq!(fs::read_link(&link).unwrap(), Path::new("made/final"));
    assert_eq!(read(&link), "in-bind\n");
    let file = fs::metadata(&link).unwrap();
    assert_eq!(
        (file.mode() & 0o7777, file.uid(), file.gid()),
        (0o640, 12, 34)
    );
    assert!(!Path::new(&doomed).exists());
}

fn bound_file_is_shared_without_its_siblings(case: &Case) {
    let shared = case.file("host/shared", "first\n");
    case.file("host/sibling", "private\n");
    // Engines also spell a bind with the type "none", and a source may be relative to the bundle.
    let relative =
        json!({"type": "none", "source": "near", "destination": "/in/near", "options": ["rbind"]});
    let bundle = case
        .shell("ls /in; cat /in/file /in/near; echo second >>/in/file")
        .bind(&shared, "/in/file", "rw")
        .push("/mounts", relative);
    fs::write(format!("{}/near", bundle.folder), "beside the bundle\n").unwrap();
    let output = bundle.run().succeeds();
    assert_eq!(
        lines(&output),
        ["file", "near", "first", "beside the bundle"]
    );
    assert_eq!(read(&shared), "first\nsecond\n");
}

fn read_only_root_and_binds_refuse_writes(case: &Case) {
    let inner = case.file("folder/inner", "inner\n");
    let single = case.file("single", "single\n");
    let script = "cat /folder/inner /single
        for path in /new /folder/new /folder/inner /single /writable/new /tmp/new; do
            echo $path $( (echo changed >$path) 2>&1 | sed 's/.*: //')
        done";
    let bundle = case
        .shell(script)
        .set("/root/readonly", true)
        .bind(&case.path("folder"), "/folder", "ro")
        .bind(&single, "/single", "ro")
        .bind(&case.folder("writable"), "/writable", "rw")
        .push(
            "/mounts",
            json!({"type": "tmpfs", "source": "tmpfs", "destination": "/tmp"}),
        );
    let expected = [
        "inner",
        "single",
        "/new Read-only file system",
        "/folder/new Read-only file system",
        "/folder/inner Read-only file system",
        "/single Read-only file system",
        "/writable/new",
        "/tmp/new",
    ];
    assert_eq!(lines(&bundle.run().succeeds()), expected);
    assert_eq!(read(&inner) + &read(&single), "inner\nsingle\n");
    assert_eq!(read(&case.path("writable/new")), "changed\n");
    assert!(
        !Path::new(&bundle.in_root("/tmp/new")).exists(),
        "the tmpfs reached the host"
    );
}

fn new_files_belong_to_the_workloads_user(case: &Case) {
    let secret = case.file("data/secret", "for root\n");
    fs::set_permissions(secret, Permissions::from_mode(0o600)).unwrap();
    fs::set_permissions(case.path("data"), Permissions::from_mode(0o777)).unwrap();
    let bundle = case
        .shell("touch /data/mine; cat /data/secret 2>/dev/null || echo denied")
        .set("/process/user", json!({"uid": 1000, "gid": 2000}))
        .bind(&case.path("data"), "/data", "rw");
    assert_eq!(bundle.run().succeeds(), "denied\n");
    let file = fs::metadata(case.path("data/mine")).unwrap();
    assert_eq!((file.uid(), file.gid()), (1000, 2000));
}

fn host_edits_show_while_the_container_runs(case: &Case) {
    case.file("data/edited", "old\n");
    let single = case.file("single", "old\n");
    let script = "cd /data; cat edited /single; cat added 2>/dev/null; echo ready; read go
        cat /single edited added";
    let bundle = case
        .shell(script)
        .bind(&case.path("data"), "/data", "rw")
        .bind(&single, "/single", "ro");
    let mut run = bundle.launch();
    run.wait_for("ready\n");
    case.file("data/edited", "new and longer\n");
    case.file("data/added", "added\n");
    // Engines rewrite a container's /etc/hosts in place.
    case.file("single", "rewritten\n");
    run.send("go\n");
    assert_eq!(
        run.finish().succeeds(),
        "old\nold\nready\nrewritten\nnew and longer\nadded\n"
    );
}

fn masked_and_read_only_paths_hold(case: &Case) {
    let bundle = case
        .shell("cat /etc/group; ls /usr; touch /var/new 2>/dev/null || echo denied")
        .set(
            "/linux/maskedPaths",
            json!(["/etc/group", "/usr", "/absent"]),
        )
        .set("/linux/readonlyPaths", json!(["/var", "/absent"]));
    assert_eq!(bundle.run().succeeds(), "denied\n");
}

/// The sizes lie around the ends of a file server's replies, with attributes and without.
fn listings_of_any_length_are_whole_and_current(case: &Case) {
    let counts = [0, 36, 37, 38, 39, 94, 95, 96, 400];
    for count in counts {
        case.folder(&format!("data/{count:03}"));
        for number in 0..count {
            case.file(&format!("data/{count:03}/{number:0250}"), "x");
        }
    }
    let script = "cd /data; for folder in *; do
            before=$(ls $folder | wc -l); sizes=$(cat $folder/* 2>/dev/null | wc -c)
            : >$folder/new; echo $before $sizes $(ls $folder | uniq | wc -l)
        done";
    let bundle = case.shell(script).bind(&case.path("data"), "/data", "rw");
    let expected = counts.map(|count| format!("{count} {count} {}", count + 1));
    assert_eq!(lines(&bundle.run().succeeds()), expected);
}

fn image_volume_of_cri_o_is_read_only_and_runs_programs(case: &Case) {
    let image = case.folder("image");
    case.mount(&["-t", "tmpfs", "-o", "noexec,nosuid,nodev", "image", &image]);
    let program = case.file("image/program", "#!/bin/sh\necho ran\n");
    fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
    let layers = format!("lowerdir={image}:{}", case.folder("empty"));
    let volume = json!({"type": "overlay", "source": "overlay", "destination": "/image", "options": [layers]});
    let bundle = case.shell("/image/program; touch /image/new 2>&1 | sed 's/.*: //'");
    let output = bundle.push("/mounts", volume).run().succeeds();
    assert_eq!(output, "ran\nRead-only file system\n");
}
