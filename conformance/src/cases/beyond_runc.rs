//! Features that runc 1.1 lacks, and faults that it has.

use super::hardened::without_namespace;
use crate::harness::{Case, IDLE, json};

cases![
    host_interface_moves_in_with_its_address,
    exec_is_pinned_to_its_cpus,
    restriction_that_would_be_ignored_is_an_error,
    delete_spares_a_container_that_took_over_the_cgroup,
    user_namespace_borrows_only_the_devices_that_it_names,
    exec_stays_out_of_the_workloads_own_namespaces,
    failed_create_leaves_no_mount_without_a_mount_namespace,
    files_that_are_copied_up_stay_within_the_memory_limit,
    denied_getcwd_is_named,
];

fn host_interface_moves_in_with_its_address(case: &Case) {
    case.busybox(&["ip", "link", "add", "moved0", "type", "veth"]);
    case.busybox(&["ip", "address", "add", "192.0.2.7/24", "dev", "moved0"]);
    let bundle = case
        .shell("ip -o -4 address show eth7; ip -o link show eth7")
        .set("/linux/netDevices/moved0", json!({"name": "eth7"}));
    let output = bundle.run().succeeds();
    assert!(
        output.contains("192.0.2.7/24") && output.contains(",UP"),
        "{output}"
    );
    assert!(!case.busybox(&["ip", "link"]).contains("moved0"));
}

fn exec_is_pinned_to_its_cpus(case: &Case) {
    let container = case.shell(IDLE).start();
    let allowed = "grep Cpus_allowed_list /proc/self/status | cut -f2";
    let all = container.exec(allowed).succeeds();
    let last = all.trim().rsplit([',', '-']).next().unwrap();
    let exec_with = |affinity| {
        let args = ["/bin/sh", "-c", allowed];
        let process = json!({"cwd": "/", "args": args, "execCPUAffinity": affinity});
        let file = case.file("process.json", &process.to_string());
        container.apply(&["exec", "--process", &file])
    };
    assert_eq!(exec_with(json!({"final": last})).succeeds().trim(), last);
    let widened = json!({"initial": last, "final": all.trim()});
    assert_eq!(exec_with(widened).succeeds(), all);
    exec_with(json!({"initial": "1023"})).fails_naming(&["execCPUAffinity"]);
}

fn restriction_that_would_be_ignored_is_an_error(case: &Case) {
    let kernel_memory = case
        .shell("true")
        .set("/linux/resources/memory/kernel", 1 << 30);
    kernel_memory.run().fails_naming(&["memory.kernel"]);
    let rule = json!({"names": ["mkdri"], "action": "SCMP_ACT_ERRNO"});
    let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]});
    let misspelt = case.shell("true").set("/linux/seccomp", profile);
    misspelt.run().fails_naming(&["mkdri"]);
    let volume = case
        .shell("true")
        .bind(&case.folder("volume"), "/v", "readonly");
    volume.run().fails_naming(&["readonly"]);
    for rule in [
        json!({"allow": true, "type": "b", "access": ""}),
        json!({"allow": false, "access": "RW"}),
    ] {
        case.shell("true")
            .push("/linux/resources/devices", rule)
            .run()
            .fails_naming(&["access"]);
    }
}

fn delete_spares_a_container_that_took_over_the_cgroup(case: &Case) {
    let bundle = without_namespace(case.shell("echo ready"), "pid");
    let first = bundle.start();
    first.wait_for_status("stopped");
    let cgroup = bundle.spec["linux"]["cgroupsPath"].clone();
    let second = case.shell(IDLE).set("/linux/cgroupsPath", cgroup).start();
    first.apply(&["delete"]).succeeds();
    assert_eq!(second.exec("echo alive").succeeds(), "alive\n");
}

fn user_namespace_borrows_only_the_devices_that_it_names(case: &Case) {
    let identity = json!([{"containerID": 0, "hostID": 0, "size": 65536}]);
    let bundle = case
        .shell("stat -c %t:%T /dev/null")
        .set(
            "/mounts",
            json!([{"type": "proc", "source": "proc", "destination": "/proc"}]),
        )
        .push("/linux/namespaces", json!({"type": "user"}))
        .push("/linux/maskedPaths", "/proc/version")
        .set("/linux/uidMappings", identity.clone())
        .set("/linux/gidMappings", identity);
    // The second run finds the mount points of the first.
    for _ in 0..2 {
        assert_eq!(bundle.run().succeeds(), "1:3\n");
    }
    let disguised = json!({"path": "/dev/zero", "type": "c", "major": 1, "minor": 3});
    bundle
        .push("/linux/devices", disguised)
        .run()
        .fails_naming(&["/dev/zero"]);
}

fn exec_stays_out_of_the_workloads_own_namespaces(case: &Case) {
    let bundle = case.shell("exec unshare -U sh -c 'echo ready; sleep 1000'");
    let container = bundle.set("/process/user/umask", 0o77).start();
    let process = json!({"cwd": "/", "args": ["/bin/sh", "-c", "id -u; umask"]});
    let file = case.file("process.json", &process.to_string());
    assert_eq!(
        container.apply(&["exec", "--process", &file]).succeeds(),
        "0\n0077\n"
    );
}

/// The check for leftovers, which follows every case, looks for the mounts.
fn failed_create_leaves_no_mount_without_a_mount_namespace(case: &Case) {
    let bundle = without_namespace(case.shell(""), "mount").set("/process/args", json!(["absent"]));
    bundle.run().fails_naming(&["executable file not found"]);
}

fn files_that_are_copied_up_stay_within_the_memory_limit(case: &Case) {
    let tmpfs = json!({"destination": "/data", "type": "tmpfs", "options": ["tmpcopyup"]});
    let bundle = (case.shell("wc -c </data/sparse").push("/mounts", tmpfs))
        .set("/linux/resources/memory/limit", 32 << 20);
    std::fs::create_dir(bundle.in_root("/data")).unwrap();
    let sparse = std::fs::File::create(bundle.in_root("/data/sparse")).unwrap();
    sparse.set_len(1 << 20).unwrap();
    assert_eq!(bundle.run().succeeds(), "1048576\n");
    sparse.set_len(64 << 20).unwrap();
    bundle.run().fails_naming(&["larger than the memory limit"]);
}

fn denied_getcwd_is_named(case: &Case) {
    let denial = json!({"names": ["getcwd"], "action": "SCMP_ACT_ERRNO"});
    let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [denial]});
    let bundle = (case.shell("true"))
        .set("/linux/seccomp", profile)
        .set("/process/noNewPrivileges", false);
    (bundle.run()).fails_naming(&["getcwd: operation not permitted"]);
}
