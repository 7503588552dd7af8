//! Each refusal, and its loosening. The containers that do start run only `echo`.

use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;

use super::{
    assert_refusal, granting, joining, loosening, run_plain, run_with, settings, without_namespace,
};
use crate::harness::{Bundle, Case, IDLE, Value, json};

cases![
    host_namespaces_by_omission_or_by_path,
    host_mount_namespace,
    admin_capabilities_in_any_set,
    device_rules_and_nodes,
    host_root_by_any_name,
    host_root_as_the_containers_root,
    engine_socket_by_any_way,
    engine_socket_that_the_operator_names,
    kernel_file_systems,
    writable_system_folders,
    other_mount_types_and_shared_mounts,
    source_that_changes_after_the_check,
    operator_can_require_a_user_namespace,
    only_the_operator_loosens_and_only_known_rules,
];

/// The first mount that a case adds.
const ADDED: &str = "mounts[5]";
const SOURCE: &str = "mounts[5].source";

fn echo(case: &Case) -> Bundle<'_> {
    case.shell("echo ran")
}

/// It runs under `plain`, the first rule refuses it, and it runs once all of them are loosened.
#[track_caller]
fn assert_refused(case: &Case, mut bundle: Bundle, field: &str, rules: &[&str]) {
    assert_eq!(run_plain(&mut bundle).succeeds(), "ran\n");
    let others = loosening(case, &rules[1..]);
    assert_refusal(run_with(&bundle, &others), field, rules[0]);
    let loosened = run_with(&bundle, &loosening(case, rules));
    assert_eq!(loosened.succeeds(), "ran\n");
}

fn link(case: &Case, name: &str, target: &str) -> String {
    symlink(target, case.path(name)).unwrap();
    case.path(name)
}

fn bound(case: &Case, name: &str, source: &str) -> String {
    case.mount(&["-o", "bind,private", source, &case.folder(name)]);
    case.path(name)
}

fn host_namespaces_by_omission_or_by_path(case: &Case) {
    for (kind, name) in [
        ("pid", "pid"),
        ("ipc", "ipc"),
        ("network", "net"),
        ("uts", "uts"),
    ] {
        let rule = format!("host-{kind}");
        let nameless = || echo(case).without("/hostname");
        let omitted = without_namespace(nameless(), kind);
        assert_refused(case, omitted, "linux.namespaces", &[&rule]);
        let path = link(
            case,
            name,
            &format!("/proc/{}/ns/{name}", std::process::id()),
        );
        let joined = joining(nameless(), kind, &path);
        assert_refused(case, joined, "linux.namespaces[4].path", &[&rule]);
    }
}

fn host_mount_namespace(case: &Case) {
    // The container's mounts then outlive it, so each run has its own root, on a holder that goes.
    case.mount(&["-t", "tmpfs", "tmpfs", &case.folder("holder")]);
    let bundle = |name: &str| {
        let (bundle, root) = (echo(case), case.path(&format!("holder/{name}")));
        case.busybox(&["cp", "-a", &bundle.in_root(""), &root]);
        without_namespace(bundle, "mount").set("/root/path", root)
    };
    assert_eq!(run_plain(&mut bundle("plain")).succeeds(), "ran\n");
    assert_refusal(bundle("refused").run(), "linux.namespaces", "host-mount");
    let loosened = run_with(&bundle("loosened"), &loosening(case, &["host-mount"]));
    assert_eq!(loosened.succeeds(), "ran\n");
    case.busybox(&["umount", "-l", &case.path("holder")]);

    let other = case.shell(IDLE).start();
    let joined = joining(echo(case), "mount", &format!("/proc/{}/ns/mnt", other.pid));
    assert_refusal(joined.run(), "linux.namespaces[4].path", "host-mount");
}

fn admin_capabilities_in_any_set(case: &Case) {
    for name in ["CAP_SYS_ADMIN", "CAP_SYS_MODULE", "CAP_DAC_READ_SEARCH"] {
        let (bundle, field) = (
            granting(echo(case), &[name]),
            "process.capabilities.bounding",
        );
        assert_refused(case, bundle, field, &["admin-capabilities"]);
    }
    for set in ["effective", "permitted", "inheritable", "ambient"] {
        let bundle = echo(case).push(&format!("/process/capabilities/{set}"), "CAP_BPF");
        let field = format!("process.capabilities.{set}");
        assert_refusal(bundle.run(), &field, "admin-capabilities");
    }
}

fn device_rules_and_nodes(case: &Case) {
    for (allowed, rule) in [
        (json!({"allow": true, "access": "rwm"}), "all-devices"),
        (
            json!({"allow": true, "type": "b", "major": -1, "access": "r"}),
            "all-devices",
        ),
        (
            json!({"allow": true, "type": "b", "major": 7, "access": "r"}),
            "host-devices",
        ),
    ] {
        let bundle = echo(case).push("/linux/resources/devices", allowed);
        assert_refused(case, bundle, "linux.resources.devices[1]", &[rule]);
    }
    let node = json!({"path": "/dev/disk", "type": "b", "major": 7, "minor": 99});
    let bundle = echo(case).push("/linux/devices", node);
    assert_refused(case, bundle, "linux.devices[0]", &["host-devices"]);
}

const WHOLE_HOST: [&str; 5] = [
    "host-root",
    "secrets",
    "engine-sockets",
    "kernel-files",
    "system-files",
];

fn host_root_by_any_name(case: &Case) {
    let names = [
        "/usr/..".into(),
        link(case, "link", "/"),
        bound(case, "bound", "/"),
    ];
    for source in names {
        let bundle = echo(case).bind(&source, "/host", "ro");
        assert_refused(case, bundle, SOURCE, &WHOLE_HOST);
    }
}

fn host_root_as_the_containers_root(case: &Case) {
    for root in ["/".into(), bound(case, "bound", "/")] {
        let bundle = echo(case).set("/root/path", root);
        assert_refusal(bundle.run(), "root.path", "host-root");
    }
}

fn engine_socket_by_any_way(case: &Case) {
    // This /run is the case's own, and nothing ever connects to the socket in it.
    case.mount(&["-t", "tmpfs", "tmpfs", "/run"]);
    let refused = |source: &str| {
        let bundle = echo(case).bind(source, "/engine", "ro");
        assert_refused(case, bundle, SOURCE, &["engine-sockets"]);
    };
    std::fs::create_dir_all("/run/containerd/sandboxes/shm").unwrap();
    // The engine may be restarting.
    refused("/run/containerd");
    let socket = "/run/containerd/containerd.sock";
    let _engine = UnixListener::bind(socket).unwrap();
    std::fs::hard_link(socket, "/run/twin").unwrap();
    for source in [socket, "/run", "/run/twin", &link(case, "link", socket)] {
        refused(source);
    }
    refused(&bound(case, "outer folder/bound", "/run/containerd"));
    refused(&case.path("outer folder"));
    std::fs::create_dir_all("/run/runtier-seccomp").unwrap();
    refused("/run/runtier-seccomp");
    // A user's own engine. What that user puts in its place must not disturb other containers.
    std::fs::create_dir_all("/run/user/1000").unwrap();
    symlink("docker.sock", "/run/user/1000/docker.sock").unwrap();
    refused("/run/user/1000");

    let neighbour = echo(case).bind("/run/containerd/sandboxes/shm", "/dev/shm", "rw");
    assert_eq!(neighbour.run().succeeds(), "ran\n");
}

fn engine_socket_that_the_operator_names(case: &Case) {
    let socket = format!("{}/api.sock", case.folder("engine/run"));
    let _engine = UnixListener::bind(&socket).unwrap();
    let bundle = echo(case).bind(&case.path("engine"), "/engine", "ro");
    assert_eq!(bundle.run().succeeds(), "ran\n");
    let config = settings(case, &format!("engine_sockets = [{socket:?}]"));
    assert_refusal(run_with(&bundle, &config), SOURCE, "engine-sockets");

    let state = echo(case).bind(&case.state_root(), "/state", "ro");
    assert_refused(case, state, SOURCE, &["engine-sockets"]);
}

fn mounting<'a>(case: &'a Case, kind: &str, destination: &str, options: Value) -> Bundle<'a> {
    let mount =
        json!({"type": kind, "source": kind, "destination": destination, "options": options});
    echo(case).push("/mounts", mount)
}

fn kernel_file_systems(case: &Case) {
    for source in [
        "/proc",
        "/proc/sys/kernel",
        "/sys",
        "/sys/fs/cgroup",
        "/dev",
        "/dev/shm",
    ] {
        let bundle = echo(case).bind(source, "/kernel", "ro");
        assert_refused(case, bundle, SOURCE, &["kernel-files"]);
    }
    for index in [3, 4] {
        let mut writable = echo(case);
        writable.spec["mounts"][index]["options"] = json!(["rw"]);
        assert_refused(
            case,
            writable,
            &format!("mounts[{index}]"),
            &["kernel-files"],
        );
    }
    let unmasked = mounting(case, "proc", "/second", json!([]));
    assert_refused(case, unmasked, ADDED, &["kernel-files"]);
}

fn writable_system_folders(case: &Case) {
    case.mount(&["-t", "tmpfs", "tmpfs", "/etc"]);
    std::fs::create_dir("/etc/cron.d").unwrap();
    for source in ["/etc", "/etc/cron.d"] {
        let bundle = |access| echo(case).bind(source, "/settings", access);
        assert_refused(case, bundle("rw"), SOURCE, &["system-files"]);
        assert_eq!(bundle("ro").run().succeeds(), "ran\n");
    }
    // `ro` does not reach the mounts below its source.
    bound(case, "outer/bound", "/etc");
    let outer = |access| echo(case).bind(&case.path("outer"), "/outer", access);
    assert_refused(case, outer("ro"), SOURCE, &["system-files"]);
    assert_eq!(outer("rro").run().succeeds(), "ran\n");
}

fn other_mount_types_and_shared_mounts(case: &Case) {
    // On an empty folder, it is an image volume and is judged as a bind.
    let layers = format!("lowerdir=/proc/sys:{}", case.folder("two"));
    let volume = mounting(case, "overlay", "/layers", json!([layers]));
    assert_refusal(volume.run(), SOURCE, "kernel-files");
    case.file("two/file", "");
    let layers = format!("lowerdir={}:{}", case.folder("one"), case.folder("two"));
    let overlay = mounting(case, "overlay", "/layers", json!([layers]));
    assert_refused(case, overlay, ADDED, &["mount-types"]);
    let remount = mounting(case, "tmpfs", "/dev", json!(["remount", "size=1m"]));
    assert_refused(case, remount, ADDED, &["mount-types"]);
    let shared = echo(case).set("/linux/rootfsPropagation", "shared");
    assert_refused(case, shared, "linux.rootfsPropagation", &["shared-mounts"]);
}

/// The second source leads elsewhere once the first mount is made, as it would after a lost race.
fn source_that_changes_after_the_check(case: &Case) {
    case.mount(&["-t", "tmpfs", "tmpfs", "/run"]);
    let volume = case.folder("volume");
    link(case, "volume/data", "/run");
    let bundle = echo(case).bind(&volume, "/first", "ro");
    let source = bundle.in_root("/first/data");
    std::fs::create_dir_all(&source).unwrap();
    let bundle = bundle.bind(&source, "/second", "ro");
    assert_refused(case, bundle, "the mount at /second", &["engine-sockets"]);
}

fn operator_can_require_a_user_namespace(case: &Case) {
    let (config, rule) = (
        settings(case, "require_user_namespace = true"),
        "require-user-namespace",
    );
    assert_refusal(run_with(&echo(case), &config), "linux.namespaces", rule);
    let mapped = |script: &str, host_id: u32| {
        let map = json!([{"containerID": 0, "hostID": host_id, "size": 65536}]);
        let bundle = case.shell(script);
        for folder in ["/proc", "/dev", "/sys"] {
            std::fs::create_dir_all(bundle.in_root(folder)).unwrap();
        }
        (bundle.push("/linux/namespaces", json!({"type": "user"})))
            .set("/linux/uidMappings", map.clone())
            .set("/linux/gidMappings", map)
    };
    assert_eq!(
        run_with(&mapped("echo ran", 100_000), &config).succeeds(),
        "ran\n"
    );
    assert_refusal(
        run_with(&mapped("true", 0), &config),
        "linux.uidMappings",
        rule,
    );

    let rooted = mapped(IDLE, 0).start();
    let joined = joining(echo(case), "user", &format!("/proc/{}/ns/user", rooted.pid));
    assert_refusal(run_with(&joined, &config), "linux.uidMappings", rule);
}

fn only_the_operator_loosens_and_only_known_rules(case: &Case) {
    run_with(&echo(case), &loosening(case, &["host-pids"])).fails_naming(&["host-pids"]);
    run_with(&echo(case), &settings(case, "losen = []")).fails_naming(&["losen"]);
    run_with(&echo(case), &settings(case, "engine_sockets = ['a.sock']")).fails_naming(&["a.sock"]);
    let asking = echo(case).set("/annotations/io.runtier.hardened.loosen", "host-pid");
    asking.run().fails_naming(&["io.runtier.hardened.loosen"]);
}
