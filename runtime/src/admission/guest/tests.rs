use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use oci_spec::runtime::{LinuxResources, Spec};
use runtier_container::rootfs::Node;
use runtier_container::spec::parse;
use serde_json::{Value, json};

use super::Plan;
use crate::model::{Bounds, Size, Tier, VmConfig, limits};

const MIB: u64 = 1 << 20;
const HOST: Size = Size {
    vcpus: 8,
    memory_mib: 16384,
};

fn from<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    parse(value.to_string().as_bytes()).unwrap()
}

fn spec(mounts: Value, mut linux: Value) -> Spec {
    if linux.get("namespaces").is_none() {
        let kinds = ["pid", "network", "ipc", "uts", "mount"];
        linux["namespaces"] = kinds.map(|kind| json!({"type": kind})).into();
    }
    from(&json!({
        "root": {"path": "/rootfs", "readonly": true},
        "process": {"user": {}, "cwd": "/", "args": ["sh"], "apparmorProfile": "docker-default"},
        "mounts": mounts,
        "linux": linux,
    }))
}

fn bind(source: impl Into<PathBuf>, destination: &str, option: &str) -> Value {
    json!({"source": source.into(), "destination": destination, "options": ["rbind", option]})
}

fn plan_of(spec: &Spec) -> crate::model::guest_error::Result<Plan> {
    Plan::of(Tier::Vm, spec, &crate::admission::Role::Alone, false)
}

fn refusal(mounts: Value, linux: Value) -> String {
    plan_of(&spec(mounts, linux)).err().unwrap().to_string()
}

#[test]
fn binds_point_into_the_share_and_equal_sources_are_one() {
    let dir = tempfile::tempdir().unwrap();
    let mounts = json!([
        bind(dir.path(), "/a", "rw"),
        bind(dir.path(), "/b", "rw"),
        bind(dir.path(), "/c", "ro"),
        bind(dir.path(), "/dev/shm", "nosuid"),
        bind("/dev/null", "/etc/empty", "ro"),
    ]);
    let plan = plan_of(&spec(mounts, json!({}))).unwrap();
    let guest = serde_json::to_value(&plan.spec).unwrap();
    let mounts = guest["mounts"].as_array().unwrap();
    let sources: Vec<_> = mounts.iter().map(|mount| &mount["source"]).collect();
    let expected = [
        "tmpfs",
        "/share/1",
        "/share/1",
        "/share/2",
        &plan.shared_memory[0].0,
        "/dev/null",
    ];
    assert_eq!(sources, expected);
    assert_eq!(guest["root"]["path"], "/share/0");
    assert!(guest["process"].get("apparmorProfile").is_none());

    let read_only: Vec<_> = plan.sources.iter().map(|one| one.read_only).collect();
    assert_eq!(read_only, [true, false, true]);
    let points = &plan.sources[0].mount_points;
    assert!(points.contains(&("etc/empty".into(), Node::File)));
    assert!(!points.iter().any(|(path, _)| path.ends_with("shm")));
}

#[test]
fn what_the_spec_covers_in_a_volume_is_covered_on_the_host() {
    let dir = tempfile::tempdir().unwrap();
    let mounts = json!([
        bind(dir.path(), "/work", "rw"),
        bind("/dev/null", "/work/.env", "ro"),
        bind(dir.path(), "/var/data", "rw"),
    ]);
    let linux = json!({"readonlyPaths": ["/work/.git", "/var"], "maskedPaths": ["/work/key"]});
    let sources = plan_of(&spec(mounts, linux)).unwrap().sources;
    assert_eq!(sources[0].protected, [PathBuf::from("var")]);
    assert_eq!(sources[2].hidden, [".env", "key"].map(PathBuf::from));
    assert_eq!(sources[2].protected, [PathBuf::from(".git")]);
    assert!(sources[1].read_only && !sources[2].read_only);
}

#[test]
fn mounts_that_cannot_cross_are_refused_by_name() {
    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("engine.sock");
    let _listener = UnixListener::bind(&socket).unwrap();
    for (mount, words) in [
        (bind(socket, "/run/x", "rw"), "socket"),
        (bind("/proc", "/host", "ro"), "kernel files"),
        (bind(dir.path(), "/x", "rshared"), "shared propagation"),
        (json!({"type": "nfs", "destination": "/x"}), "\"nfs\""),
    ] {
        let error = refusal(json!([mount]), json!({}));
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn namespaces_that_cannot_cross_are_refused_by_name() {
    let with = |last: Value| {
        let all = json!([{"type": "pid"}, {"type": "uts"}, {"type": "mount"}, last]);
        refusal(json!([]), json!({"namespaces": all}))
    };
    let own_network = json!({"type": "network", "path": "/proc/self/ns/net"});
    assert!(with(json!({"type": "ipc"})).contains("the host's network namespace"));
    let all = ["pid", "uts", "mount", "ipc"].map(|kind| json!({"type": kind}));
    let all = json!({"namespaces": ([&all[..], &[own_network]].concat())});
    assert!(refusal(json!([]), all).contains("the host's network namespace"));
    assert!(with(json!({"type": "network"})).contains("the host's ipc namespace"));
}

#[test]
fn a_host_device_is_refused_unless_the_container_is_privileged() {
    let linux = |allow: bool| {
        json!({
            "devices": [
                {"path": "/dev/fuse", "type": "c", "major": 10, "minor": 229},
                {"path": "/dev/sda", "type": "b", "major": 8, "minor": 0},
            ],
            "resources": {"devices": [{"allow": allow, "access": "rwm"}]},
        })
    };
    assert!(refusal(json!([]), linux(false)).contains("/dev/sda"));
    let plan = plan_of(&spec(json!([]), linux(true))).unwrap();
    let devices = plan.spec.linux().clone().unwrap().devices().clone();
    let paths: Vec<_> = devices.iter().flatten().map(|one| one.path()).collect();
    assert_eq!(paths, [&PathBuf::from("/dev/fuse")]);
}

fn size(resources: Value, annotations: Value) -> crate::Result<(u8, u64)> {
    let mut spec = spec(json!([]), json!({}));
    spec.set_annotations(Some(from(&annotations)));
    let size = Bounds::of(&spec, &VmConfig::default(), HOST)?.size_for(&[from(&resources)]);
    Ok((size.vcpus, size.memory_mib))
}

#[test]
fn the_size_follows_the_limits_within_the_bounds() {
    let of = |resources| size(resources, json!({})).unwrap();
    assert_eq!(of(json!({"memory": {"limit": -1}})), (2, 2048));
    let limited = json!({"memory": {"limit": 64 * MIB + 1}, "cpu": {"quota": 250_000}});
    assert_eq!(of(limited), (3, 65));
    assert_eq!(of(json!({"cpu": {"cpus": "0-2,5"}})), (4, 2048));
    let huge = json!({"memory": {"limit": i64::MAX}, "cpu": {"quota": i64::MAX}});
    assert_eq!(of(huge), (8, 16384));
}

#[test]
fn a_pod_has_the_sum_of_its_limits_and_one_usual_share() {
    let bounds = Bounds::of(&spec(json!([]), json!({})), &VmConfig::default(), HOST).unwrap();
    let limited = json!({"memory": {"limit": 100 * MIB}, "cpu": {"quota": 40_000}});
    let of = |all: Value| {
        let size = bounds.size_for(&from::<Vec<_>>(&all));
        (size.vcpus, size.memory_mib)
    };
    assert_eq!(of(json!([limited, limited])), (1, 200));
    assert_eq!(of(json!([limited, {}, {}])), (3, 2148));
    assert_eq!(of(json!([])), (1, 16));
}

#[test]
fn a_size_is_recovered_from_its_ram() {
    for memory_mib in 1..5000 {
        let size = Size {
            vcpus: 3,
            memory_mib,
        };
        assert_eq!(size.with_ram(size.ram_mib()), size);
        assert!(size.with_ram(size.ram_mib() + 1).ram_mib() > size.ram_mib());
    }
}

#[test]
fn annotations_are_bounded_and_never_lift_the_memory_limit() {
    let asked = json!({"io.runtier.vm.cpus": "4", "io.runtier.vm.memory": "512"});
    assert_eq!(size(json!({}), asked.clone()).unwrap(), (4, 512));
    let limited = json!({"memory": {"limit": 128 * MIB}});
    assert_eq!(size(limited, asked).unwrap(), (4, 128));
    for text in ["0", "9", "-1", "1.5", "", "2 "] {
        assert!(size(json!({}), json!({"io.runtier.vm.cpus": text})).is_err());
    }
}

#[test]
fn the_guest_gets_the_exact_limits_and_the_host_adds_the_overhead() {
    let all: LinuxResources = from(&json!({
        "memory": {"limit": 256 * MIB, "swap": 256 * MIB},
        "cpu": {"quota": 50_000, "cpus": "7"},
        "pids": {"limit": 10},
        "unified": {"memory.high": "1", "io.weight": "5"},
    }));
    let guest: LinuxResources = from(&json!({
        "memory": {"limit": 256 * MIB, "swap": 256 * MIB},
        "cpu": {"quota": 50_000},
        "pids": {"limit": 10},
        "unified": {"memory.high": "1"},
    }));
    let host: LinuxResources = from(&json!({
        "memory": {"limit": 475 * MIB, "swap": 475 * MIB},
        "cpu": {"quota": 75_000, "cpus": "7"},
        "pids": {"limit": 523},
        "unified": {"io.weight": "5"},
    }));
    let size = Size {
        vcpus: 1,
        memory_mib: 256,
    };
    assert_eq!(limits::for_guest(Tier::Vm, &all).unwrap(), guest);
    assert_eq!(limits::for_vm_host(&all, size), host);
}

#[test]
fn unified_limits_bind_the_host_too() {
    let files = json!({"cpu.max": "10000 100000", "pids.max": "10", "memory.swap.max": "0"});
    let all = serde_json::from_value(json!({"unified": files})).unwrap();
    assert_eq!(limits::millicpus(&all), Some(100));
    let size = Size {
        vcpus: 1,
        memory_mib: 256,
    };
    let host = serde_json::to_value(limits::for_vm_host(&all, size)).unwrap();
    assert_eq!(host["cpu"], json!({"quota": 35_000, "period": 100_000}));
    assert_eq!(host["pids"]["limit"], 523);
    assert_eq!(host["unified"], json!({"memory.swap.max": "0"}));
}

#[test]
fn gvisor_is_held_to_the_sum_unless_a_container_has_no_limit() {
    let limited = |mib: u64| json!({"memory": {"limit": mib << 20}, "cpu": {"quota": 20_000}, "pids": {"limit": 10}});
    let host = |workloads: [serde_json::Value; 2]| {
        let workloads = workloads.map(|it| serde_json::from_value(it).unwrap());
        let own = serde_json::from_value(json!({})).unwrap();
        let host = serde_json::to_value(limits::for_gvisor_host(&own, &workloads, 0)).unwrap();
        ["/memory/limit", "/cpu/quota", "/pids/limit"].map(|at| host.pointer(at).unwrap().clone())
    };
    assert_eq!(
        host([limited(64), limited(256)]),
        [(320 + 10 + 32) << 20, 40_000, 592]
    );
    assert_eq!(host([limited(64), json!({})]), [-1; 3]);
}

#[test]
fn room_for_what_a_member_has_left_never_raises_the_present_limit() {
    let mut now = runtier_container::cgroup::Stats::default();
    now.memory.usage.limit = 300 << 20;
    for (held, expected) in [(10, 100), (200, 232), (290, 300)] {
        now.memory.raw.insert("shmem".into(), held << 20);
        let mut wanted = serde_json::from_value(json!({"memory": {"limit": 100 << 20}})).unwrap();
        limits::keep_room(&mut wanted, &now);
        assert_eq!(wanted.memory().unwrap().limit(), Some(expected << 20));
    }
}
