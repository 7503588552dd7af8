//! Hostile images, after runc's advisories. Each aims at the case's own files, in the test bed.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use crate::harness::{Bundle, Case, ConsoleSocket, IDLE, Launch, json, read, wait_until};

cases![
    runtime_binary_cannot_be_written_through_proc,
    working_folder_cannot_be_a_leaked_descriptor,
    waiting_process_is_out_of_reach_of_the_container,
    link_for_dev_null_does_not_become_a_mask,
    link_for_the_terminal_does_not_become_the_console,
    mounts_cannot_redirect_writes_to_proc,
    link_for_proc_is_refused,
    links_cannot_lead_mount_points_out_of_the_root,
    links_cannot_divert_a_mounts_flags,
    link_cannot_put_a_mount_on_the_root,
];

fn without_mounts_on<'a>(mut bundle: Bundle<'a>, destinations: &[&str]) -> Bundle<'a> {
    let mounts = bundle.spec["mounts"].as_array_mut().unwrap();
    mounts.retain(|mount| {
        !destinations
            .iter()
            .any(|each| mount["destination"] == *each)
    });
    bundle
}

/// Puts a link in the image, in place of whatever was there.
fn plant_link(bundle: &Bundle, path: &str, target: &str) {
    let path = bundle.in_root(path);
    let _ = fs::remove_dir(&path);
    fs::create_dir_all(Path::new(&path).parent().unwrap()).unwrap();
    symlink(target, path).unwrap();
}

/// CVE-2019-5736: the image has the runtime execute itself, and keeps hold of the file.
fn runtime_binary_cannot_be_written_through_proc(case: &Case) {
    let program = case.path("runtime-copy");
    fs::copy(case.subject.program(), &program).unwrap();
    let original = fs::read(&program).unwrap();
    let script = "echo ready; read pid; exec 7</proc/$pid/exe; kill -9 $pid
        while [ -e /proc/$pid/exe ]; do sleep 0.1; done; echo held; read go
        (echo damage >>/proc/self/fd/7) 2>&1; chmod 0 /proc/self/fd/7 2>&1";
    let bundle = case.shell(script);
    // Inside the container, the runtime blocks on opening this as its log.
    case.busybox(&["mkfifo", &bundle.in_root("/fifo")]);
    let mut container = bundle.start();
    let exec = [
        "exec",
        &container.id,
        "/proc/self/exe",
        "--log",
        "/fifo",
        "list",
    ];
    let victim = case.command_of(&program, &exec).launch();
    let mut pid = String::new();
    wait_until("the runtime runs inside the container", || {
        pid = container
            .exec("grep -l 'exe.--log./fif[o]' /proc/[0-9]*/cmdline | cut -d/ -f3")
            .stdout;
        !pid.is_empty()
    });
    container.stdio.send(&pid);
    container.stdio.wait_for("held\n");
    victim.finish().exits(137);

    container.stdio.send("go\n");
    assert_ne!(container.exit_code(), 0);
    container.stdio.wait_for("Read-only file system");
    assert!(
        fs::read(&program).unwrap() == original,
        "the binary has changed"
    );
    assert_ne!(
        fs::metadata(&program).unwrap().permissions().mode() & 0o777,
        0
    );
}

/// CVE-2024-21626.
fn working_folder_cannot_be_a_leaked_descriptor(case: &Case) {
    let container = case.shell(IDLE).start();
    for fd in 3..20 {
        let cwd = format!("/proc/self/fd/{fd}");
        case.shell("pwd")
            .set("/process/cwd", cwd.as_str())
            .run()
            .fails_naming(&["cwd"]);
        case.runtime(&["exec", "--cwd", &cwd, &container.id, "pwd"])
            .fails_naming(&["cwd"]);
    }
}

/// CVE-2016-9962: until `start`, PID 1 is still the runtime.
fn waiting_process_is_out_of_reach_of_the_container(case: &Case) {
    let container = case.shell("true").create();
    let reach =
        container.exec("for path in exe environ fd/0; do head -c1 /proc/1/$path; done 2>&1");
    assert_eq!(reach.exits(1).matches("Permission denied").count(), 3);
}

/// CVE-2025-31133: the mask would bind the link's target, writable, over the masked path.
fn link_for_dev_null_does_not_become_a_mask(case: &Case) {
    let bundle = without_mounts_on(case.shell("true"), &["/dev"])
        .push("/linux/maskedPaths", "/proc/version");
    plant_link(&bundle, "/dev/null", "/proc/sys/kernel/domainname");
    bundle
        .run()
        .fails_naming(&["/dev/null is not the null device"]);
}

/// CVE-2025-52565.
fn link_for_the_terminal_does_not_become_the_console(case: &Case) {
    let bundle =
        without_mounts_on(case.shell("true"), &["/dev", "/dev/pts"]).set("/process/terminal", true);
    plant_link(&bundle, "/dev/pts/ptmx", "/proc/sys/kernel/domainname");
    let console = ConsoleSocket::listen(case);
    let outcome = bundle
        .command(&["create", "--console-socket", &console.path])
        .finish();
    outcome.fails_naming(&["/dev/pts/ptmx"]);
}

/// CVE-2025-52881: a sysctl's value would land in another file.
fn mounts_cannot_redirect_writes_to_proc(case: &Case) {
    let decoy = case.file("decoy/ipv4/ip_forward", "untouched");
    let with_sysctl = || {
        case.shell("true")
            .set("/linux/sysctl/net.ipv4.ip_forward", "1")
    };
    let direct = with_sysctl().bind(&case.path("decoy"), "/proc/sys/net", "rw");
    direct.run().fails_naming(&["inside /proc"]);

    let linked = with_sysctl().bind(&case.path("decoy"), "/volume", "rw");
    plant_link(&linked, "/volume", "/proc/sys/net");
    linked.run().fails_naming(&["inside /proc"]);

    let faked = without_mounts_on(with_sysctl(), &["/proc"]);
    plant_link(&faked, "/proc/sys/net", "/decoy");
    faked
        .bind(&case.path("decoy"), "/decoy", "rw")
        .run()
        .fails_naming(&["not a procfs"]);
    assert_eq!(read(&decoy), "untouched");
}

/// CVE-2019-19921 and CVE-2023-28642.
fn link_for_proc_is_refused(case: &Case) {
    let bundle = case.shell("true");
    plant_link(&bundle, "/proc", "/elsewhere");
    bundle.run().fails_naming(&["ordinary directory"]);
}

/// CVE-2021-30465 and CVE-2024-45310.
fn links_cannot_lead_mount_points_out_of_the_root(case: &Case) {
    let outside = case.folder("outside");
    let tmpfs = json!({"type": "tmpfs", "source": "tmpfs", "destination": "/absolute/folder"});
    let bundle = case
        .shell(&format!("ls {outside}; cat /outside/file"))
        .push("/mounts", tmpfs)
        .bind(&case.file("source", "bound\n"), "/relative/file", "ro");
    plant_link(&bundle, "/absolute", &outside);
    plant_link(&bundle, "/relative", "../../outside");
    assert_eq!(bundle.run().succeeds(), "folder\nbound\n");
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
}

/// Once /m is covered, the same path leads to /X. The flags must still go to the mount on /m.
fn links_cannot_divert_a_mounts_flags(case: &Case) {
    case.folder("volume/sub");
    let bind = json!({"type": "bind", "source": case.path("volume"), "options": ["rbind", "rro"]});
    let tmpfs = json!({"type": "tmpfs", "source": "tmpfs", "options": ["ro"]});
    for mut mount in [bind, tmpfs] {
        mount["destination"] = json!("/data");
        let bundle = case.shell("touch /m/new 2>&1").push("/mounts", mount);
        fs::create_dir_all(bundle.in_root("/m/a/b/c")).unwrap();
        plant_link(&bundle, "/data", "/m/sub/../../X");
        plant_link(&bundle, "/m/sub", "/m/a/b/c");
        plant_link(&bundle, "/m/a/X", "/m");
        plant_link(&bundle, "/X", "/dev/pts");
        assert!(bundle.run().exits(1).contains("Read-only file system"));
    }
}

fn link_cannot_put_a_mount_on_the_root(case: &Case) {
    let bundle = case
        .shell("true")
        .bind(&case.folder("volume"), "/data", "rw");
    plant_link(&bundle, "/data", "/");
    bundle.run().fails_naming(&["top of the rootfs"]);
}
