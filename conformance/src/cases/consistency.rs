//! What one side has written, the other reads: `docker cp`, `diff`, a restart, and a ConfigMap update.

use std::fs::{self, File};
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::time::UNIX_EPOCH;

use super::workloads::overlay;
use crate::harness::{Bundle, Case, Conversation, IDLE, lines, names_in, read};

cases![
    files_copied_into_and_out_of_the_root_are_current,
    writes_to_an_overlay_root_outlive_a_kill,
    config_map_is_new_and_whole_after_each_swap,
    containers_pid_leads_to_its_files,
];

const ROUNDS: usize = 8;

/// Puts the bundle's root under an overlay, as an engine does, and returns the merged folder too.
fn layered<'a>(case: &Case, bundle: Bundle<'a>) -> (Bundle<'a>, String) {
    let root = overlay(case, &bundle.in_root(""));
    (bundle.set("/root/path", root.as_str()), root)
}

/// An archive from a reproducible build gives every version of a file the same time.
fn unpack(path: &str, contents: &str) {
    fs::write(path, contents).unwrap();
    File::open(path).unwrap().set_modified(UNIX_EPOCH).unwrap();
}

fn files_copied_into_and_out_of_the_root_are_current(case: &Case) {
    let (bundle, root) = layered(case, case.shell("exec sh"));
    let path = |name: &str| format!("{root}{name}");
    fs::create_dir(path("/var/tree")).unwrap();
    let mut workload = Conversation::with_shell(bundle.launch());
    workload.ask("ls -lR /etc /home /var; cat /etc/passwd /etc/group /home/0");

    for round in 0..ROUNDS {
        let text = format!("round {round}\n");
        unpack(&path("/etc/passwd"), &text);
        fs::remove_file(path("/etc/group")).unwrap();
        unpack(&path("/etc/group"), &text);
        unpack(&path(&format!("/home/{round}")), &text);
        fs::remove_dir_all(path("/var/tree")).unwrap();
        fs::create_dir(path("/var/tree")).unwrap();
        unpack(&path(&format!("/var/tree/{round}")), &text);

        let read_all = format!("cat /var/tree/{round} /etc/passwd /etc/group /home/{round}");
        assert_eq!(workload.ask(&read_all), text.repeat(4));
        let listed = workload.ask(&format!("ls /home /var/tree; cat /home/{}", round + 1));
        let names: Vec<_> = (0..=round).map(|each| each.to_string()).collect();
        let expected = format!("/home:\n{}\n\n/var/tree:\n{round}\n", names.join("\n"));
        assert!(listed.starts_with(&expected), "{listed}");

        workload.ask(&format!("echo reply {round} >/etc/passwd"));
        assert_eq!(read(&path("/etc/passwd")), format!("reply {round}\n"));
    }
    workload.process.finish().succeeds();
}

fn writes_to_an_overlay_root_outlive_a_kill(case: &Case) {
    let script = format!(
        "set -e; echo added >>/etc/passwd; rm /etc/group; rmdir /usr/sbin; chmod 700 /home
        mkdir /new; echo moved >/draft; mv /draft /new/final; exec 3>/new/open; echo unclosed >&3
        {IDLE}"
    );
    let (bundle, _) = layered(case, case.shell(&script));
    let image = read(&bundle.in_root("/etc/passwd"));
    let container = bundle.start();
    container.kill("KILL").succeeds();
    assert_eq!(container.exit_code(), 137);
    drop(container);

    // `docker diff` and `docker commit` read this layer.
    let upper = |name: &str| case.path(&format!("layers/upper{name}"));
    assert_eq!(read(&upper("/etc/passwd")), format!("{image}added\n"));
    assert_eq!(read(&upper("/new/open")), "unclosed\n");
    assert_eq!(fs::metadata(upper("/home")).unwrap().mode() & 0o777, 0o700);
    for removed in ["/etc/group", "/usr/sbin"] {
        let whiteout = fs::metadata(upper(removed)).unwrap();
        assert!(whiteout.file_type().is_char_device() && whiteout.rdev() == 0);
    }
    assert_eq!(read(&bundle.in_root("/etc/passwd")), image);

    let again = bundle.script("tail -n 1 /etc/passwd; cat /new/*; echo /etc/* /usr/*");
    assert_eq!(
        lines(&again.run().succeeds()),
        ["added", "moved", "unclosed", "/etc/passwd /usr/bin"]
    );
}

/// Updates the volume as the kubelet does. Each version has `key`, and one key of its own.
fn publish(case: &Case, version: usize) -> String {
    let text = format!("version {version}\n").repeat(500 + version % 2 * 1000);
    let path = |name: &str| case.path(&format!("volume/{name}"));
    let keys = ["key".to_owned(), format!("only-{version}")];
    for key in &keys {
        case.file(&format!("volume/..{version}/{key}"), &text);
    }
    symlink(format!("..{version}"), path("..data_tmp")).unwrap();
    fs::rename(path("..data_tmp"), path("..data")).unwrap();
    for key in keys.iter().filter(|key| !fs::exists(path(key)).unwrap()) {
        symlink(format!("..data/{key}"), path(key)).unwrap();
    }
    if let Some(old) = version.checked_sub(1) {
        fs::remove_file(path(&format!("only-{old}"))).unwrap();
        fs::remove_dir_all(path(&format!("..{old}"))).unwrap();
    }
    text
}

fn config_map_is_new_and_whole_after_each_swap(case: &Case) {
    let volume = case.folder("volume");
    let bundle = case.shell("exec sh").bind(&volume, "/config", "ro");
    let mut workload = Conversation::with_shell(bundle.launch());
    for version in 0..ROUNDS {
        let text = publish(case, version);
        // The first read after a swap is the one that meets whatever was cached.
        let mut keys = ["key".to_owned(), format!("only-{version}")];
        keys.rotate_left(version % 2);
        for key in keys {
            let seen = workload.ask(&format!("cat /config/{key}"));
            assert!(seen == text, "{key} of version {version}: {seen:.100}");
        }
        let listed = workload.ask("ls /config");
        assert_eq!(listed, format!("key\nonly-{version}\n"));
    }
    workload.process.finish().succeeds();
}

/// `podman cp` joins the pid's mount namespace, and `nerdctl cp` goes through its root.
fn containers_pid_leads_to_its_files(case: &Case) {
    case.file("volume/note", "in the volume\n");
    let bundle = case
        .shell(IDLE)
        .bind(&case.path("volume"), "/mnt/volume", "rw");
    let container = bundle.start();
    let (pid, root) = (container.pid.to_string(), bundle.in_root(""));
    assert_eq!(names_in(&format!("/proc/{pid}/root")), names_in(&root));
    let script = "cat /mnt/volume/note; echo sent >/mnt/volume/reply; echo sent >/reply";
    let seen = case.busybox(&["nsenter", "-t", &pid, "-m", "/bin/sh", "-ec", script]);
    assert_eq!(seen, "in the volume\n");
    let received = container.exec("cat /reply /mnt/volume/reply").succeeds();
    assert_eq!(received, "sent\nsent\n");

    // What cannot reach the container is an error.
    if fs::write(format!("/proc/{pid}/root/dev/sent"), "sent").is_ok() {
        assert_eq!(container.exec("cat /dev/sent").succeeds(), "sent");
    }
}
