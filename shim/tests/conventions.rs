//! What the engines in conformance/engines never ask of the real program: the ways of CRI-O and of
//! containerd 2.3, and unusual root file systems.

mod engine;

use std::fs;
use std::path::Path;
use std::time::Duration;

use containerd_shim_protos::api::{
    ConnectResponse, CreateTaskRequest, CreateTaskResponse, DeleteResponse, Empty, KillRequest,
    Mount, StartRequest, StateResponse, Status, UpdateTaskRequest, WaitResponse,
};
use containerd_shim_protos::bootstrap_api::{BootstrapParams, BootstrapResult};
use containerd_shim_protos::protobuf::Message;
use containerd_shim_protos::protobuf::well_known_types::any::Any;
use containerd_shim_protos::ttrpc::Code;
use runtier_container::ProcessHandle;
use rustix::process::Pid;
use serde_json::json;

use engine::{Bundle, Connection, STATE_ROOT, enter_private_host};

const CONTAINERD: &str = "/run/containerd/containerd.sock";
const IDLE: &str = "while :; do sleep 1; done";

/// Most requests have the ID as their first field, and need no other.
fn about(bundle: &Bundle) -> StartRequest {
    let mut request = StartRequest::new();
    request.id.clone_from(&bundle.id);
    request
}

fn mount(kind: &str, source: &str, options: &[&str]) -> Vec<Mount> {
    vec![Mount {
        type_: kind.into(),
        source: source.into(),
        options: options.iter().map(ToString::to_string).collect(),
        ..Default::default()
    }]
}

fn creation(bundle: &Bundle, rootfs: Vec<Mount>) -> CreateTaskRequest {
    CreateTaskRequest {
        id: bundle.id.clone(),
        bundle: bundle.dir.display().to_string(),
        rootfs,
        ..Default::default()
    }
}

fn process(pid: u32) -> ProcessHandle {
    ProcessHandle::open(Pid::from_raw(pid.cast_signed()).unwrap()).unwrap()
}

fn start_shim(bundle: &Bundle, engine_address: &str) -> (String, Connection) {
    let address = String::from_utf8(bundle.command(engine_address, "start", &[])).unwrap();
    let connection = Connection::open(&address, 2);
    (address, connection)
}

fn run_to_the_end(shim: &Connection, bundle: &Bundle) -> u32 {
    shim.call::<Empty>("Start", &about(bundle));
    shim.call::<WaitResponse>("Wait", &about(bundle))
        .exit_status
}

fn shut_down(shim: &Connection, bundle: &Bundle) {
    let server = process(
        shim.call::<ConnectResponse>("Connect", &about(bundle))
            .shim_pid,
    );
    let _ = shim.try_call::<Empty>("Shutdown", &about(bundle));
    assert!(server.exits_within(Duration::from_secs(120)).unwrap());
    assert_empty("/run/containerd/s");
}

#[track_caller]
fn assert_empty(dir: &str) {
    let names: Vec<_> = fs::read_dir(dir)
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(names.is_empty(), "{names:?}");
}

#[test]
fn crio_gets_one_shim_for_a_pod_and_a_file_for_an_oom_kill() {
    let image = enter_private_host();
    let in_pod = |name: &str, script: &str| {
        Bundle::new(name, script, |spec| {
            spec["root"]["path"] = image.into();
            spec["annotations"] = json!({ "io.kubernetes.cri-o.SandboxID": "pod" });
        })
    };
    let infra = in_pod("infra", IDLE);
    let greedy = in_pod("greedy", "exec dd if=/dev/zero of=/dev/null bs=64M count=1");
    let (address, shim) = start_shim(&infra, "");
    shim.call::<Empty>("Create", &creation(&infra, Vec::new()));
    assert_eq!(start_shim(&greedy, "").0, address);
    assert_eq!(
        fs::read_to_string(greedy.dir.join("address")).unwrap(),
        address
    );

    shim.call::<Empty>("Create", &creation(&greedy, Vec::new()));
    let mut resources = Any::new();
    resources.value = json!({ "memory": { "limit": 32 << 20, "swap": 32 << 20 } })
        .to_string()
        .into();
    let update = UpdateTaskRequest {
        id: greedy.id.clone(),
        resources: Some(resources).into(),
        ..Default::default()
    };
    shim.call::<Empty>("Update", &update);
    assert_eq!(run_to_the_end(&shim, &greedy), 137);
    assert!(greedy.dir.join("oom").exists() && !infra.dir.join("oom").exists());
    let kill = |signal: i32| {
        let request = KillRequest {
            id: greedy.id.clone(),
            signal: signal.cast_unsigned(),
            ..Default::default()
        };
        let answer = shim.try_call::<Empty>("Kill", &request);
        answer.err().map(|refusal| refusal.0)
    };
    assert_eq!(
        [libc::SIGTERM, libc::SIGKILL, libc::SIGHUP].map(kill),
        [None, None, Some(Code::NOT_FOUND)]
    );
    let features = infra.command("", "features", &[]);
    let features: serde_json::Value = serde_json::from_slice(&features).unwrap();
    assert_eq!(features["ociVersionMin"], "1.0.0");
    shim.call::<Empty>("Delete", &about(&greedy));
    shim.call::<Empty>("Shutdown", &about(&greedy));

    let refusal = |method, bundle| {
        shim.try_call::<Empty>(method, &about(bundle))
            .unwrap_err()
            .0
    };
    assert_eq!(refusal("State", &greedy), Code::NOT_FOUND);
    assert_eq!(refusal("Pause", &infra), Code::FAILED_PRECONDITION);
    let state: StateResponse = shim.call("State", &about(&infra));
    assert_eq!(state.status, Status::CREATED.into());
    assert_eq!(
        shim.call::<DeleteResponse>("Delete", &about(&infra))
            .exit_status,
        137
    );
    shut_down(&shim, &infra);
    assert_empty(STATE_ROOT);
}

#[test]
fn with_version_3_the_sandboxs_delete_cleans_up_the_whole_pod() {
    let image = enter_private_host();
    let (sandbox, member) = (
        Bundle::new("sandbox", IDLE, |_| {}),
        Bundle::new("member", IDLE, |_| {}),
    );
    let finished = Bundle::new("finished", "exit 4", |_| {});
    let params = BootstrapParams {
        instance_id: sandbox.id.clone(),
        namespace: "default".into(),
        socket_dir: Some("/run/sockets".into()),
        ..Default::default()
    };
    let answer = sandbox.command(CONTAINERD, "start", &params.write_to_bytes().unwrap());
    let answer = BootstrapResult::parse_from_bytes(&answer).unwrap();
    assert_eq!((answer.version, answer.protocol.as_str()), (3, "ttrpc"));
    assert!(answer.address.starts_with("unix:///run/sockets/"));

    let shim = Connection::open(&answer.address, answer.version);
    let create = |bundle| -> CreateTaskResponse {
        shim.call(
            "Create",
            &creation(bundle, mount("bind", image, &["rbind", "ro"])),
        )
    };
    let workloads = [&sandbox, &member, &finished].map(|bundle| process(create(bundle).pid));
    shim.call::<Empty>("Start", &about(&member));
    assert_eq!(run_to_the_end(&shim, &finished), 4);
    assert!(member.is_mounted());
    let checkpoint = shim.try_call::<Empty>("Checkpoint", &about(&member));
    assert!(checkpoint.unwrap_err().1.contains("names no folder"));

    let server = process(
        shim.call::<ConnectResponse>("Connect", &about(&sandbox))
            .shim_pid,
    );
    server.signal(libc::SIGKILL).unwrap();
    assert!(server.exits_within(Duration::from_secs(120)).unwrap());
    let delete = |bundle: &Bundle| {
        let answer = bundle.command(CONTAINERD, "delete", &[]);
        DeleteResponse::parse_from_bytes(&answer)
            .unwrap()
            .exit_status
    };
    assert_eq!(delete(&sandbox), 137);
    assert!(
        workloads
            .iter()
            .all(|workload| workload.has_exited().unwrap())
    );
    assert!(!sandbox.is_mounted() && !member.is_mounted() && !finished.is_mounted());
    assert_empty(STATE_ROOT);
    assert_empty("/run/sockets");
    assert_eq!((delete(&member), delete(&finished)), (137, 4));
}

#[test]
fn a_failed_create_spares_the_container_that_has_its_id() {
    let image = enter_private_host();
    let rootfs = || mount("bind", image, &["rbind"]);
    let first = Bundle::new("twice", "exit 6", |_| {});
    let (_, shim) = start_shim(&first, CONTAINERD);
    shim.call::<Empty>("Create", &creation(&first, rootfs()));

    let second = Bundle {
        id: first.id.clone(),
        dir: "/run/second".into(),
    };
    fs::create_dir(&second.dir).unwrap();
    fs::copy(
        first.dir.join("config.json"),
        second.dir.join("config.json"),
    )
    .unwrap();
    let (_, other) = start_shim(&second, "/run/other.sock");
    let failure = other.try_call::<Empty>("Create", &creation(&second, rootfs()));
    assert!(failure.unwrap_err().1.contains("already exists"));
    assert!(!second.dir.join("rootfs/bin").exists());
    let _ = other.try_call::<Empty>("Shutdown", &about(&second));
    second.command("/run/other.sock", "delete", &[]);

    assert_eq!(run_to_the_end(&shim, &first), 6);
    shim.call::<Empty>("Delete", &about(&first));
    shut_down(&shim, &first);
}

/// Runs `script` on an overlay of `layers`, with these further options.
fn status_on_overlay(name: &str, script: &str, layers: &[String], options: &[&str]) -> u32 {
    let bundle = Bundle::new(name, script, |_| {});
    let lower = format!("lowerdir={}", layers.join(":"));
    let rootfs = mount("overlay", "overlay", &[&[lower.as_str()], options].concat());
    let (_, shim) = start_shim(&bundle, CONTAINERD);
    shim.call::<Empty>("Create", &creation(&bundle, rootfs));
    let status = run_to_the_end(&shim, &bundle);
    shim.call::<Empty>("Delete", &about(&bundle));
    assert!(!bundle.is_mounted());
    shut_down(&shim, &bundle);
    status
}

/// Layers as containerd lays them out, each with one file, the lowest being the image.
fn layers(count: usize) -> Vec<String> {
    let image = enter_private_host();
    let path = |n| format!("/run/io.containerd.snapshotter.v1.overlayfs/snapshots/{n}/fs");
    let layers: Vec<_> = (0..count).map(path).collect();
    layers
        .iter()
        .for_each(|layer| fs::create_dir_all(layer).unwrap());
    fs::rename(image, &layers[count - 1]).unwrap();
    for (number, layer) in layers.iter().enumerate() {
        fs::write(Path::new(layer).join(format!("file-{number}")), "").unwrap();
    }
    layers
}

#[test]
fn an_image_of_many_layers_is_mounted_whole() {
    let script = "set -- /file-*; exit $#";
    assert_eq!(status_on_overlay("deep", script, &layers(120), &[]), 120);
}

#[test]
fn layers_are_mapped_to_a_pods_ids() {
    let maps = ["uidmap=0:70:1,1:1000:9", "gidmap=0:30:10"];
    let script = "exit $(($(stat -c '%u + %g' /file-0)))";
    assert_eq!(status_on_overlay("mapped", script, &layers(2), &maps), 100);
}
